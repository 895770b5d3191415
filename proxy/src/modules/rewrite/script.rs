//! Running a *script*, which is a block's `rewrite`, `if`, `set`, `break` and `return` directives.

use std::ops::ControlFlow;
use std::sync::Arc;

use async_trait::async_trait;
use http::StatusCode;
use pingora::Result;
use shmeter_pingora::vars::{RememberedMaps, Template};

use super::options::StepOptions;
use super::rule::{Applied, Flag, Rule};
use super::step::Step;
use crate::http::{AfterScript, Answer, Request, Script, ScriptOutcome, status_error, uri};

/// The limit on a value that `set` assigns. A loop of rewrites could otherwise multiply its length at each
/// turn.
const MAX_VALUE_BYTES: usize = 256 << 10;

#[derive(Clone, Default)]
pub(super) struct CompiledScript {
    pub(super) steps: Arc<[Step]>,
    /// `rewrite_log`: whether each match and each new path is logged.
    pub(super) is_logged: bool,
    /// Whether the script does more than `return`, so that a map which it reads may be read again after the
    /// map's source has changed.
    pub(super) remembers_maps: bool,
}

/// The state of one run of a script.
struct Run {
    is_logged: bool,
    /// What the pipeline is to do if the script ends now.
    outcome: ScriptOutcome,
}

#[async_trait]
impl Script for CompiledScript {
    async fn run(&'static self, request: &mut Request) -> Result<ScriptOutcome> {
        if !self.remembers_maps {
            return self.run_steps(request).await;
        }
        RememberedMaps::set_recording(&mut request.info, true);
        let outcome = self.run_steps(request).await;
        RememberedMaps::set_recording(&mut request.info, false);
        outcome
    }
}

impl CompiledScript {
    async fn run_steps(&'static self, request: &mut Request) -> Result<ScriptOutcome> {
        let mut run = Run { is_logged: self.is_logged, outcome: ScriptOutcome::default() };
        let mut position = 0;
        while let Some(step) = self.steps.get(position) {
            position += 1;
            let mut flow = ControlFlow::Continue(());
            match step {
                Step::If { condition, branch, length } => {
                    if condition.holds(request, run.options()).await? {
                        run.outcome.branch = Some(*branch);
                    } else {
                        position += length;
                    }
                }
                Step::Rewrite(rule) => flow = run.rewrite(rule, request)?,
                Step::Set { name, value } => run.set(name, value, request)?,
                Step::SetQuery(value) => {
                    let query = run.options().render(value, request);
                    let path = request.scope().path().unwrap_or_default().into_owned();
                    request.set_uri(&path, Some(&query))?;
                }
                Step::Break => {
                    run.stay_in_location(request);
                    flow = ControlFlow::Break(());
                }
                Step::Return { reply, is_guarded } => {
                    run.outcome.next = if *is_guarded {
                        AfterScript::Return(reply)
                    } else {
                        AfterScript::Respond(reply.respond(request))
                    };
                    flow = ControlFlow::Break(());
                }
            }
            // A map that has given up on a match has taken its default, which might let a request past an
            // `if` that is meant to stop it.
            if request.info.take_abandoned_match() {
                return Err(status_error(StatusCode::INTERNAL_SERVER_ERROR));
            }
            if flow.is_break() {
                break;
            }
        }
        Ok(run.outcome)
    }
}

impl Run {
    fn options(&self) -> StepOptions {
        StepOptions { is_logged: self.is_logged, encodes_groups: !self.outcome.has_rewritten }
    }

    /// Applies a `rewrite`, and returns whether the script goes on.
    fn rewrite(&mut self, rule: &Rule, request: &mut Request) -> Result<ControlFlow<()>> {
        let flag = match rule.apply(request, self.is_logged)? {
            None => return Ok(ControlFlow::Continue(())),
            Some(Applied::Rewritten(flag)) => flag,
            Some(Applied::Redirected(response)) => {
                self.outcome.next = AfterScript::Respond(Ok(response));
                return Ok(ControlFlow::Break(()));
            }
        };
        self.outcome.has_rewritten = true;
        self.outcome.next = AfterScript::FindLocation;
        if flag == Flag::Break {
            self.stay_in_location(request);
        }
        Ok(if flag == Flag::None { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    }

    /// Keeps the request in its location, even if a `rewrite` has changed its path.
    fn stay_in_location(&mut self, request: &mut Request) {
        if self.outcome.has_rewritten {
            request.info.set_has_left_location(true);
        }
        self.outcome.next = AfterScript::Continue;
    }

    fn set(&self, name: &str, value: &Template, request: &mut Request) -> Result<()> {
        let value = self.options().render(value, request);
        if value.len() > MAX_VALUE_BYTES {
            let path = uri::for_log(request.head());
            log::error!(
                "a request for {path} sets \"${name}\" to more than the limit of {MAX_VALUE_BYTES} bytes"
            );
            return Err(status_error(StatusCode::INTERNAL_SERVER_ERROR));
        }
        request.info.set_variable(name, value.into_vec());
        Ok(())
    }
}
