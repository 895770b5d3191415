//! `error_log` inside `http`, `server` and `location`: where the messages about a block's requests go.
//!
//! As in nginx, such messages go only to the logs of the innermost block that has any. All other messages go to
//! the logs at the top level.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use shmeter_pingora::syntax::{Block, Context, DirectiveSpec, Result};
use shmeter_pingora::vars::Scope;

use crate::http::{
    Action, Handler, LoadContext, Location, Logger, Module, Phase, Request, Service, ServiceContext,
    ServiceError,
};
use crate::logs::{self, Buffering, ErrorLog, Log, LogKind, RequestLog, RequestLogFile};

#[derive(Clone, Default)]
pub(super) struct ErrorLogs {
    logs: Vec<RequestLog>,
    /// Whether any block inside `http` has the directive. Every location must then choose its logs, even if it
    /// has none, because a request may reach it from a location that has.
    is_in_conf: bool,
    /// The first mention of each destination, with the most detailed level that any block gives it. The
    /// settings of all blocks share this list.
    all: Rc<RefCell<Vec<RequestLog>>>,
}

impl Module for ErrorLogs {
    const DIRECTIVES: &[DirectiveSpec] = &[DirectiveSpec::new("error_log", Context::INHERITED)];

    fn merge(&mut self, block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<()> {
        if block.context() == Context::Http {
            self.is_in_conf = has_error_log(block);
        }
        let own_logs = ErrorLog::read_all(block, context.snapshot)?;
        if !own_logs.is_empty() {
            self.logs = own_logs.into_iter().map(|log| self.share_file(log, context)).collect();
        }
        Ok(())
    }

    fn install(&self, location: &mut Location) {
        if !self.is_in_conf {
            return;
        }
        // The post-read phase runs the server's handlers, and the rewrite phase the chosen location's.
        location.add_handler(Phase::PostRead, ChooseLogs(self.logs.clone()));
        location.add_handler(Phase::Rewrite, ChooseLogs(self.logs.clone()));
        location.add_logger(ForgetLogs);
    }

    fn service(&self) -> Option<Box<dyn Service>> {
        Some(Box::new(AllLogs(self.all.borrow().clone())))
    }
}

impl ErrorLogs {
    /// Gives `log` the same file as the earlier logs with its destination.
    fn share_file(&self, log: ErrorLog, context: &mut LoadContext<'_, '_>) -> RequestLog {
        let ErrorLog { destination, level, span } = log;
        let mut all = self.all.borrow_mut();
        if let Some(first) = all.iter_mut().find(|first| first.file.destination == destination) {
            first.level = first.level.max(level);
            return RequestLog { file: first.file.clone(), level };
        }
        context.log_files.push((destination.clone(), span));
        let log = RequestLog { file: Arc::new(RequestLogFile { destination, log: OnceLock::new() }), level };
        all.push(log.clone());
        log
    }
}

fn has_error_log(block: Block<'_>) -> bool {
    block.all("error_log").next().is_some() || block.inner_blocks().any(has_error_log)
}

struct ChooseLogs(Vec<RequestLog>);

#[async_trait]
impl Handler for ChooseLogs {
    async fn handle(&'static self, _request: &mut Request) -> pingora::Result<Action> {
        logs::choose_request_logs(&self.0);
        Ok(Action::Continue)
    }
}

/// Undoes [`ChooseLogs`] when the request is over.
struct ForgetLogs;

impl Logger for ForgetLogs {
    fn log(&self, _scope: &Scope<'_>) {
        logs::choose_request_logs(&[]);
    }
}

/// One log for each destination.
struct AllLogs(Vec<RequestLog>);

impl Service for AllLogs {
    fn check(&self) -> Result<(), ServiceError> {
        let destinations = self.0.iter().map(|log| log.file.destination.clone()).collect();
        Ok(logs::create_files(LogKind::Error, destinations)?)
    }

    fn start(&self, _context: &ServiceContext) -> Result<(), ServiceError> {
        for RequestLog { file, level } in &self.0 {
            let log = Log::start(LogKind::Error, file.destination.clone(), Buffering::NONE)?;
            file.log.get_or_init(|| log);
            // The `log` macros drop a message that is more detailed than this, before any logger sees it.
            log::set_max_level(log::max_level().max(*level));
        }
        Ok(())
    }

    fn reopen_files(&self) {
        for log in self.0.iter().filter_map(|wanted| wanted.file.log.get()) {
            log.reopen();
        }
    }
}
