//! The released API of `shmeter-proxy`: the Pingora plugin, the conf and the program.
//!
//! There is a module for each type or trait. Nothing here is run: the code uses each item as it was released,
//! so that a breaking change fails to compile. `lib.rs` explains the pattern for each kind of item.

use std::fmt::{Debug, Display};
use std::net::IpAddr;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use pingora::apps::ServerApp;
use pingora::proxy::ProxyHttp;
use pingora::server::configuration::ServerConf;
use pingora::services::{Service, listening};
use shmeter::{Error, Flight, Metrics, Scraper};
use shmeter_proxy::{
    Conf, ConfError, ConnectionState, Embedded, Metered, MeteredCtx, Plugin, Program, Trace, main,
};

use crate::implements::implements;

const _: fn() -> ExitCode = main;

pub mod connection_state {
    use super::*;

    implements!(ConnectionState: Clone + Copy + Debug + PartialEq + Eq);
    implements!(ConnectionState: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);

    pub fn variants(this: ConnectionState) {
        match this {
            ConnectionState::Reading => {}
            ConnectionState::Writing => {}
            ConnectionState::Waiting => {}
            _ => {}
        }
    }
}

pub mod conf {
    use super::*;

    implements!(Conf: Send + Sync + Unpin);

    pub fn load(path: impl AsRef<Path>) -> Result<Conf, ConfError> {
        Conf::load(path)
    }

    pub fn load_with_variables(
        path: impl AsRef<Path>,
        variables: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Conf, ConfError> {
        Conf::load_with_variables(path, variables)
    }
}

pub mod conf_error {
    use super::*;

    implements!(ConfError: Clone + Debug + Display + std::error::Error);
    implements!(ConfError: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);
}

pub mod embedded {
    use super::*;

    implements!(Embedded: Send + Sync + Unpin);

    const _: fn(&Embedded) -> &Metrics = Embedded::metrics;
    const _: fn(&Embedded) -> &Plugin = Embedded::plugin;

    pub fn open(conf: Conf) -> Result<Embedded, Error> {
        Embedded::open(conf)
    }

    pub fn reader(this: &Embedded) -> impl Service + use<> {
        Embedded::reader(this)
    }

    pub fn reader_with(this: &Embedded, scraper: Scraper) -> impl Service + use<> {
        Embedded::reader_with(this, scraper)
    }
}

pub mod metered {
    use super::*;

    pub fn traced_in<P: ProxyHttp>(this: Metered<P>, trace: fn(&mut P::CTX) -> &mut Trace) -> Metered<P> {
        Metered::traced_in(this, trace)
    }

    pub fn into_service<P>(
        this: Metered<P>,
        configuration: &Arc<ServerConf>,
    ) -> listening::Service<impl ServerApp + Send + Sync + use<P>>
    where
        P: ProxyHttp + Send + Sync + 'static,
        P::CTX: Send + Sync,
    {
        Metered::into_service(this, configuration)
    }
}

pub mod plugin {
    use super::*;

    implements!(Plugin: Clone);
    implements!(Plugin: Send + Sync + Unpin);

    const _: fn(&Metrics) -> Result<Plugin, Error> = Plugin::new;
    const _: fn(&Plugin, ConnectionState) -> Flight = Plugin::connection;

    pub fn from_conf(metrics: &Metrics, conf: &Conf) -> Result<Plugin, Error> {
        Plugin::from_conf(metrics, conf)
    }

    pub fn wrap<P: ProxyHttp>(this: &Plugin, proxy: P) -> Metered<P> {
        Plugin::wrap(this, proxy)
    }
}

pub mod program {
    use super::*;

    implements!(Program: Unpin);

    const _: fn(Program) -> ExitCode = Program::main;

    pub fn new<P>(
        make: impl Fn(&Metrics, &Plugin) -> Result<Metered<P>, Box<dyn std::error::Error + Send + Sync>> + 'static,
    ) -> Program
    where
        P: ProxyHttp + Send + Sync + 'static,
        P::CTX: Send + Sync,
    {
        Program::new(make)
    }

    pub fn variable(this: Program, name: impl Into<String>) -> Program {
        Program::variable(this, name)
    }
}

pub mod trace {
    use super::*;

    implements!(Trace: Default);
    implements!(Trace: Send + Sync + Unpin);

    const _: fn(&mut Trace, bool) = Trace::set_record;
    const _: fn(&mut Trace, IpAddr) = Trace::set_client;

    pub fn set_server_name(this: &mut Trace, name: impl Into<Arc<str>>) {
        Trace::set_server_name(this, name)
    }

    pub fn set_route(this: &mut Trace, route: impl Into<Arc<str>>) {
        Trace::set_route(this, route)
    }

    pub fn set_upstream(this: &mut Trace, name: impl Into<Arc<str>>) {
        Trace::set_upstream(this, name)
    }

    pub fn set_variable(this: &mut Trace, name: impl Into<String>, value: impl Into<Vec<u8>>) {
        Trace::set_variable(this, name, value)
    }
}

/// Which traits `Metered` and `MeteredCtx` implement depends on the proxy that they wrap.
pub mod wrapped_proxy {
    use super::*;

    pub fn is_a_proxy<P>(this: Metered<P>) -> impl ProxyHttp<CTX = MeteredCtx<P::CTX>>
    where
        P: ProxyHttp + Send + Sync,
        P::CTX: Send + Sync,
    {
        this
    }

    pub fn auto_traits<P: ProxyHttp + Send + Sync + Unpin>(this: Metered<P>) -> impl Send + Sync + Unpin {
        this
    }

    implements!(MeteredCtx<()>: Send + Sync + Unpin);
}

/// As released, `Plugin::from_conf` takes a `&Conf`, so deref coercion also lets it take a reference to a
/// smart pointer. Making its parameter generic would break such calls.
pub mod conf_behind_a_pointer {
    use super::*;

    pub fn in_an_arc(metrics: &Metrics, conf: Arc<Conf>) -> Result<Plugin, Error> {
        Plugin::from_conf(metrics, &conf)
    }

    pub fn in_a_box(metrics: &Metrics, conf: Box<Conf>) -> Result<Plugin, Error> {
        Plugin::from_conf(metrics, &conf)
    }
}
