//! The top-level directives that set a worker's process up: its user, its limits, its folder and its
//! environment.

use std::path::PathBuf;

use nix::unistd::{Gid, Group, Uid, User};
use shmeter_pingora::syntax::{
    Block, ConfigSnapshot, Context, Directive, DirectiveSpec, Result, Word, values,
};

pub(super) const DIRECTIVES: &[DirectiveSpec] = &[
    DirectiveSpec::new("user", &[Context::Top]),
    DirectiveSpec::new("worker_rlimit_nofile", &[Context::Top]),
    DirectiveSpec::new("worker_rlimit_core", &[Context::Top]),
    DirectiveSpec::new("working_directory", &[Context::Top]),
    DirectiveSpec::new("env", &[Context::Top]),
];

/// How each worker's process differs from the master's.
#[derive(Clone, Debug)]
pub(crate) struct WorkerSettings {
    /// `None` if the workers keep the master's user.
    pub(crate) user: Option<WorkerUser>,
    pub(crate) max_open_files: Option<u64>,
    /// The limit on the size of a core dump, in bytes.
    pub(crate) max_core_size: Option<u64>,
    pub(crate) working_directory: Option<PathBuf>,
    /// The names and values of the environment variables that are added to the master's.
    pub(crate) environment: Vec<(String, String)>,
}

/// The user and the group that `user` names.
#[derive(Clone, Debug)]
pub(crate) struct WorkerUser {
    pub(crate) name: String,
    pub(crate) uid: Uid,
    pub(crate) gid: Gid,
}

impl WorkerSettings {
    pub(super) fn read(top: Block<'_>, snapshot: &ConfigSnapshot) -> Result<WorkerSettings> {
        let mut environment = Vec::new();
        for directive in top.all("env") {
            environment.extend(read_environment_variable(directive, snapshot)?);
        }
        let max_open_files = top.value("worker_rlimit_nofile", |word| values::integer(word, 1..=u32::MAX))?;
        Ok(WorkerSettings {
            user: WorkerUser::read(top, snapshot)?,
            max_open_files: max_open_files.map(u64::from),
            max_core_size: top.value("worker_rlimit_core", values::size)?,
            working_directory: top
                .argument("working_directory")?
                .map(|word| snapshot.absolute_path(word.text())),
            environment,
        })
    }
}

impl WorkerUser {
    /// Reads `user NAME [GROUP]`. As in nginx, the directive is ignored unless this process runs as root.
    pub(super) fn read(top: Block<'_>, snapshot: &ConfigSnapshot) -> Result<Option<WorkerUser>> {
        let Some(directive) = top.single("user")? else { return Ok(None) };
        let (name, rest) = directive.first_arg_and_rest(2)?;
        if !Uid::effective().is_root() {
            if snapshot.is_live() {
                log::warn!(
                    "the \"user\" directive is ignored: it makes sense only if the master process runs with \
                    super-user privileges"
                );
            }
            return Ok(None);
        }

        let user = User::from_name(name.text()).map_err(|error| lookup_error(name, error))?;
        let user = user.ok_or_else(|| name.expected("a user of this host"))?;
        let gid = match rest.first() {
            Some(group) => find_group(group)?.ok_or_else(|| group.expected("a group of this host"))?,
            // nginx's default is the group that has the user's name. Some users, such as Debian's `nobody`,
            // have no such group.
            None => find_group(name)?.unwrap_or(user.gid),
        };
        Ok(Some(WorkerUser { name: user.name, uid: user.uid, gid }))
    }
}

fn find_group(name: &Word) -> Result<Option<Gid>> {
    let group = Group::from_name(name.text()).map_err(|error| lookup_error(name, error))?;
    Ok(group.map(|group| group.gid))
}

fn lookup_error(name: &Word, error: nix::Error) -> shmeter_pingora::syntax::Diagnostic {
    name.error(format!("cannot look up {name}: {error}"))
}

/// Reads `env NAME[=VALUE]`. Without a value there is nothing to do, because a worker inherits the master's
/// whole environment.
fn read_environment_variable(
    directive: &Directive,
    snapshot: &ConfigSnapshot,
) -> Result<Option<(String, String)>> {
    let [word] = directive.args()?;
    let Some((name, value)) = word.text().split_once('=') else { return Ok(None) };
    if name.is_empty() {
        return Err(directive.error("\"env\" needs a name before the \"=\""));
    }
    // A worker builds the conf for itself, and would see another value there than the master has seen.
    if snapshot.has_text(&format!("${{env:{name}}}")) {
        return Err(directive.error("\"env\" cannot set a variable that the conf reads with ${env:NAME}"));
    }
    Ok(Some((name.into(), value.into())))
}
