//! The entry points that run the `shmeter` program, with its own proxy or with a user's.

use std::error::Error;
use std::process::ExitCode;

use pingora::proxy::ProxyHttp;
use shmeter::Metrics;
use shmeter_pingora::{Metered, Plugin};

use crate::cli;
use crate::supervisor::{CustomProxy, ProxyDefinition};

/// The whole `shmeter` program, with a proxy of your own in place of shmeter's reverse proxy.
///
/// Your proxy runs in shmeter's writer processes, and the rest of the program works as usual: reloads, the
/// readers that serve `/metrics`, and commands such as `-s reload`. The conf's `http` block says where to
/// listen and with which certificates. The block's locations are not used, so a directive that would
/// protect one, such as `auth_basic`, is an error.
///
/// ```no_run
/// # use pingora::prelude::*;
/// # struct MyProxy;
/// # #[async_trait::async_trait]
/// # impl ProxyHttp for MyProxy {
/// #     type CTX = ();
/// #     fn new_ctx(&self) {}
/// #     async fn upstream_peer(&self, _: &mut Session, _: &mut ()) -> Result<Box<HttpPeer>> { unreachable!() }
/// # }
/// fn main() -> std::process::ExitCode {
///     shmeter_proxy::Program::new(|_metrics, plugin| Ok(plugin.wrap(MyProxy))).main()
/// }
/// ```
#[must_use = "a program does nothing until `main` is called"]
pub struct Program {
    proxy: ProxyDefinition,
}

impl Program {
    /// Creates the program. `make_proxy` is called once for each thread of each writer process.
    ///
    /// The master also calls `make_proxy` each time that it loads the conf, to learn which metrics your proxy
    /// declares, and drops the result. The master then removes from the zone every metric that neither that
    /// call nor the conf has declared.
    pub fn new<P>(
        make_proxy: impl Fn(&Metrics, &Plugin) -> Result<Metered<P>, Box<dyn Error + Send + Sync>> + 'static,
    ) -> Program
    where
        P: ProxyHttp + Send + Sync + 'static,
        P::CTX: Send + Sync,
    {
        Program {
            proxy: ProxyDefinition { custom: Some(CustomProxy::new(make_proxy)), variables: Vec::new() },
        }
    }

    /// Lets the conf use `$name`, which your proxy sets with
    /// [`RequestInfo::set_variable`](crate::RequestInfo::set_variable).
    pub fn variable(mut self, name: impl Into<String>) -> Program {
        self.proxy.variables.push(name.into());
        self
    }

    /// Runs the program with this process's arguments.
    ///
    /// The master starts each worker by running the same executable again, so call this first in your `main`.
    pub fn main(self) -> ExitCode {
        cli::main(&self.proxy)
    }
}

/// Runs the `shmeter` program, with shmeter's own reverse proxy. See [`Program::main`].
pub fn main() -> ExitCode {
    cli::main(&ProxyDefinition { custom: None, variables: Vec::new() })
}
