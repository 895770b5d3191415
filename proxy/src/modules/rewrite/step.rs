//! Compiling a block's `rewrite`, `if`, `set`, `break` and `return` directives into a flat list of steps.

use shmeter_pingora::syntax::{Block, Context, Directive, Result, Word};
use shmeter_pingora::vars::{Stage, Template, VariableRegistry, settable_name};

use super::condition::Condition;
use super::reply::Reply;
use super::rule::Rule;
use crate::http::LoadContext;

/// One directive of a script.
pub(super) enum Step {
    /// An `if`. The steps of its block follow it in the list.
    If {
        condition: Condition,
        /// The index of this `if` among those of its block.
        branch: usize,
        /// How many of the following steps to skip if the condition does not hold.
        length: usize,
    },
    Rewrite(Rule),
    Set {
        name: Box<str>,
        value: Template,
    },
    /// `set $args VALUE`, which replaces the request's query.
    SetQuery(Template),
    Break,
    Return {
        reply: Reply,
        /// Whether `allow` and `deny` apply first. They do everywhere but in a server's `if`, which must not
        /// subject a request to the server's rules when the request's location has rules of its own.
        is_guarded: bool,
    },
}

impl Step {
    /// Compiles the script of `block`.
    pub(super) fn read_all(block: Block<'_>, context: &mut LoadContext<'_, '_>) -> Result<Vec<Step>> {
        // A request that can only have come from another location may have an error and an upstream attempt
        // behind it, so its `return` may use variables such as `$status`. An `error_page` can lead anywhere.
        let is_internal = context.location.is_named || block.all("internal").next().is_some();
        let may_follow_error = is_internal || context.snapshot.has_text("error_page");
        let return_stage = if may_follow_error { Stage::Response } else { Stage::Start };
        let mut reader = Reader { variables: context.variables, return_stage, steps: Vec::new() };
        reader.read_block(block)?;
        Ok(reader.steps)
    }
}

struct Reader<'a, 'conf> {
    variables: &'a mut VariableRegistry<'conf>,
    /// The latest stage of a request whose variables a `return` may use.
    return_stage: Stage,
    steps: Vec<Step>,
}

impl Reader<'_, '_> {
    fn read_block(&mut self, block: Block<'_>) -> Result<()> {
        let mut branch = 0;
        for directive in block.directives() {
            let step = match directive.name.text() {
                "if" => {
                    self.read_if(directive, block, branch)?;
                    branch += 1;
                    continue;
                }
                "rewrite" => Step::Rewrite(Rule::read(directive, self.variables)?),
                "set" => self.read_set(directive)?,
                "break" => {
                    let [] = directive.args()?;
                    Step::Break
                }
                "return" => Step::Return {
                    reply: Reply::read(directive, self.variables, self.return_stage)?,
                    is_guarded: block.context() != Context::ServerIf,
                },
                _ => continue,
            };
            self.steps.push(step);
        }
        Ok(())
    }

    fn read_if(&mut self, directive: &Directive, parent: Block<'_>, branch: usize) -> Result<()> {
        let condition = Condition::read(directive, self.variables)?;
        let context =
            if parent.context() == Context::Server { Context::ServerIf } else { Context::LocationIf };
        let start = self.steps.len();
        self.read_block(parent.enter(directive, context)?)?;
        let length = self.steps.len() - start;
        self.steps.insert(start, Step::If { condition, branch, length });
        Ok(())
    }

    fn read_set(&mut self, directive: &Directive) -> Result<Step> {
        let [variable, value] = directive.args()?;
        // As in nginx, any variable may be read, with whatever value it has so far.
        let value = self.variables.compile_for_script(value)?;
        if is_query(variable) {
            return Ok(Step::SetQuery(value));
        }
        Ok(Step::Set { name: settable_name(variable)?.into(), value })
    }
}

/// Defines the variables that `directive` sets, if it is a `set`, a `rewrite` or an `if`.
pub(super) fn define_variables(directive: &Directive, variables: &mut VariableRegistry<'_>) -> Result<()> {
    match directive.name.text() {
        "set" => {
            let [variable, _value] = directive.args()?;
            if !is_query(variable) {
                let name = variables.define_settable(variable)?;
                variables.warn_if_uninitialized(name);
            }
            Ok(())
        }
        "rewrite" => Rule::read_pattern(directive)?.define_groups(variables),
        "if" => match Condition::read_pattern(directive)? {
            Some(pattern) => pattern.define_groups(variables),
            None => Ok(()),
        },
        _ => Ok(()),
    }
}

fn is_query(variable: &Word) -> bool {
    variable.text().eq_ignore_ascii_case("$args")
}

/// Returns whether `steps` have a `return` outside any `if`, and no `break` before it. No request then gets
/// past the script without leaving the block.
pub(super) fn always_returns(steps: &[Step]) -> bool {
    let mut end_of_if = 0;
    for (index, step) in steps.iter().enumerate() {
        match step {
            Step::If { length, .. } => end_of_if = index + 1 + length,
            Step::Break => return false,
            Step::Rewrite(rule) if rule.breaks() => return false,
            Step::Return { .. } if index >= end_of_if => return true,
            _ => {}
        }
    }
    false
}
