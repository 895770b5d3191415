//! Runs a process under callgrind, and reads its instruction count while it runs.
//!
//! callgrind counts every instruction that any thread of the process executes in user space. On a command
//! from valgrind's `vgdb`, it writes its counts to a *dump* file and starts again from zero.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

/// Makes glibc copy and fill memory with loops of vector instructions, whatever the length.
///
/// For long blocks glibc prefers `rep movsb` and `rep stosb`, which callgrind counts as one instruction per
/// byte. A few copies would then outweigh everything else in a request.
const NO_REP_INSTRUCTIONS: &str =
    "glibc.cpu.x86_rep_movsb_threshold=1000000000:glibc.cpu.x86_rep_stosb_threshold=1000000000";

/// The instruction counter of one process.
pub struct Callgrind {
    /// Holds the dumps, valgrind's log, and the pipes through which `vgdb` reaches the process.
    folder: TempDir,
    dumps_read: usize,
    instructions_so_far: u64,
}

impl Callgrind {
    pub fn new() -> Callgrind {
        Callgrind { folder: tempfile::tempdir().unwrap(), dumps_read: 0, instructions_so_far: 0 }
    }

    /// Makes the `valgrind --tool=callgrind` that `command` runs, itself or through a descendant, report to
    /// this counter.
    pub fn attach_to(&self, command: &mut Command) {
        let folder = self.folder.path().display();
        let options =
            format!("--callgrind-out-file={folder}/dump --log-file={folder}/log --vgdb-prefix={folder}/vgdb");
        command.env("VALGRIND_OPTS", options);
        command.env("GLIBC_TUNABLES", NO_REP_INSTRUCTIONS);
    }

    /// Returns the number of instructions that the process has executed since it started.
    pub fn instructions(&mut self) -> f64 {
        let mut vgdb = Command::new("vgdb");
        vgdb.arg(format!("--vgdb-prefix={}", self.path("vgdb").display()));
        // `--max-invoke-ms=1` makes vgdb wake a process that is blocked in a system call after 1 ms, instead
        // of the default 100 ms. `--cmd-time-out=60` makes it give up if it has no answer in 60 seconds.
        vgdb.args(["--max-invoke-ms=1", "--cmd-time-out=60", "dump"]);
        let output = vgdb.output().expect("cannot run vgdb, which comes with valgrind");
        let log = fs::read_to_string(self.path("log")).unwrap_or_default();
        assert!(output.status.success(), "{}{log}", String::from_utf8_lossy(&output.stderr));

        // callgrind numbers its dumps from 1.
        self.dumps_read += 1;
        let dump = fs::read_to_string(self.path(&format!("dump.{}", self.dumps_read))).unwrap();
        let total = dump.lines().find_map(|line| line.strip_prefix("totals: ")).unwrap();
        self.instructions_so_far += total.parse::<u64>().unwrap();
        self.instructions_so_far as f64
    }

    fn path(&self, file_name: &str) -> PathBuf {
        self.folder.path().join(file_name)
    }
}
