//! Running OpenSSL, curl and Python in a sandbox, which is one test's own temporary folder and loopback
//! address.

use std::path::Path;
use std::process::Command;

use shmeter_test_kit::{required_program, stdout_of};

use super::sandbox::Sandbox;

/// The arguments that make OpenSSL create a certificate, with a new key that has no passphrase.
const NEW_CERTIFICATE: &str = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

impl Sandbox {
    /// Writes a certificate for `host_name` to `FILE_STEM.pem`, and its key to `FILE_STEM.key`.
    ///
    /// The certificate is signed by the sandbox's own authority, `ca.pem`, which the first call creates.
    pub fn create_certificate(&self, file_stem: &str, host_name: &str) {
        if !self.path("ca.pem").exists() {
            self.openssl(&format!("{NEW_CERTIFICATE} -subj /CN=ca -keyout ca.key -out ca.pem"));
        }
        self.openssl(&format!(
            "{NEW_CERTIFICATE} -subj /CN={host_name} -keyout {file_stem}.key -out {file_stem}.pem \
             -CA ca.pem -CAkey ca.key \
             -addext subjectAltName=DNS:{host_name} -addext basicConstraints=CA:FALSE"
        ));
    }

    /// Runs `openssl` in the sandbox's folder. `args` are separated by spaces.
    pub fn openssl(&self, args: &str) {
        let debian_package = "openssl";
        stdout_of(
            required_program("openssl", debian_package).args(args.split(' ')).current_dir(self.folder()),
        );
    }

    /// Returns a curl command that runs in the sandbox's folder and trusts `ca.pem`. Whatever host a
    /// URL names, curl connects to the sandbox's address.
    pub fn curl(&self, args: &[&str]) -> Command {
        let debian_package = "curl";
        let mut curl = required_program("curl", debian_package);
        // `-q` ignores the user's `.curlrc`, and `-sS` prints errors but no progress.
        curl.args(["-q", "-sS", "--noproxy", "*"]);
        // The form is `HOST:PORT:NEW_HOST:NEW_PORT`. The empty parts match any URL, and keep its port.
        curl.args(["--connect-to", &format!("::{}:", self.ip)]);
        curl.args(args);
        curl.env("CURL_CA_BUNDLE", "ca.pem").current_dir(self.folder());
        curl
    }

    /// Returns a command that runs a script from `fixtures/` in the sandbox's folder, with the
    /// sandbox's address as its argument.
    ///
    /// The script needs the Python module `module`, which `debian_package` installs. Only the
    /// system's own Python is sure to see Debian's packages.
    #[track_caller]
    pub fn python(&self, script: &str, module: &str, debian_package: &str) -> Command {
        let python = required_program("/usr/bin/python3", debian_package);
        let import = Command::new(python.get_program()).args(["-c", &format!("import {module}")]).status();
        assert!(
            import.unwrap().success(),
            "this test needs {module}: run scripts/test, or apt-get install {debian_package}"
        );
        self.with_script(python, script)
    }

    /// Like [`Sandbox::python`], for a script that needs the packages of `tests/requirements.txt`.
    #[track_caller]
    pub fn python_with_requirements(&self, script: &str) -> Command {
        let program = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/python/bin/python");
        assert!(Path::new(program).exists(), "this test needs packages from PyPI: run scripts/test");
        self.with_script(Command::new(program), script)
    }

    fn with_script(&self, mut python: Command, script: &str) -> Command {
        python.arg(format!("{}/tests/e2e/fixtures/{script}", env!("CARGO_MANIFEST_DIR")));
        python.arg(self.ip.to_string());
        python.env_clear().current_dir(self.folder());
        python
    }
}
