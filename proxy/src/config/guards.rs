//! Finding the *guards* of a conf that would not do what they appear to do. A guard is a directive that
//! keeps some clients out, such as `deny` or `auth_basic`.

use shmeter_pingora::syntax::{Block, Context, Directive, Result, Word};

use super::billing_mistakes;

/// The guards that a conf for a user's own proxy may not have.
const REFUSED_GUARDS: [&str; 9] = [
    "auth_basic",
    "auth_jwt",
    "auth_request",
    "enforce_quota",
    "internal",
    "limit_conn",
    "limit_except",
    "limit_req",
    "ssl_verify_client",
];

/// Which proxy will serve the requests of a conf.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ProxyKind {
    /// shmeter's reverse proxy, which follows the conf's locations.
    BuiltIn,
    /// The user's own proxy, under `Program` or `Embedded`, which ignores them.
    Custom,
}

/// What a conf's guards leave unprotected, under each kind of proxy.
pub(super) struct GuardReport {
    /// The name of a guard that a conf for a user's own proxy may not have.
    refused: Option<Word>,
    has_deny: bool,
    /// The warnings for the built-in proxy.
    gaps: Vec<String>,
}

impl GuardReport {
    /// Examines the guards of the `http` block, and whether that block serves the flows and quotas of `usage`.
    pub(super) fn of(http: Block<'_>, usage: Block<'_>) -> GuardReport {
        let mut gaps = billing_mistakes::find(usage, http);
        find_gaps(http, Authentication::default(), &mut gaps);
        GuardReport {
            refused: find_guard(http, REFUSED_GUARDS).map(|guard| guard.name.clone()),
            has_deny: find_guard(http, ["deny"]).is_some(),
            gaps,
        }
    }

    /// Fails if `proxy` would ignore a guard, and logs a warning for each that has only part of its effect.
    pub(super) fn check(&self, proxy: ProxyKind) -> Result<()> {
        const REASON: &str = "only shmeter's own proxy applies it; make the check in your proxy's code";
        if proxy == ProxyKind::BuiltIn {
            for gap in &self.gaps {
                log::warn!("{gap}");
            }
            return Ok(());
        }
        if let Some(guard) = &self.refused {
            return Err(guard.error(format!("{guard} would protect nothing, because {REASON}")));
        }
        // Confs with `deny` have always loaded, and must go on loading.
        if self.has_deny {
            log::warn!("\"deny\" in the \"http\" block protects nothing, because {REASON}");
        }
        Ok(())
    }
}

/// Returns a directive in or below `block` that has one of `names`, and is not `off`.
fn find_guard<'a, const N: usize>(block: Block<'a>, names: [&str; N]) -> Option<&'a Directive> {
    let own = block.all_of(names).find(|directive| !is_off(directive));
    own.or_else(|| block.inner_blocks().find_map(|inner| find_guard(inner, names)))
}

fn is_off(directive: &Directive) -> bool {
    directive.arguments.first().is_some_and(|word| word.text() == "off")
}

/// What applies in a block, by its own directives or by inherited ones.
#[derive(Clone, Copy, Default)]
struct Authentication {
    has_basic: bool,
    has_user_file: bool,
    has_jwt: bool,
    has_request: bool,
    /// Whether the block is, or is an `if` in, a location that has both a guard and a `return`. That guard
    /// runs first.
    guards_return: bool,
    is_internal: bool,
}

/// Adds a warning to `gaps` for each place, in or below `block`, where authentication will not work.
fn find_gaps(block: Block<'_>, inherited: Authentication, gaps: &mut Vec<String>) {
    let has = |name: &str| block.all(name).next().is_some();
    let is_on = |name: &str| block.all(name).next().map(|directive| !is_off(directive));
    let is_location = block.context() == Context::Location;
    let has_own_guard =
        ["auth_basic", "auth_jwt", "auth_request"].into_iter().any(|name| is_on(name) == Some(true))
            || has("auth_jwt_require");
    let here = Authentication {
        has_basic: is_on("auth_basic").unwrap_or(inherited.has_basic),
        has_user_file: has("auth_basic_user_file") || inherited.has_user_file,
        has_jwt: is_on("auth_jwt").unwrap_or(inherited.has_jwt),
        has_request: is_on("auth_request").unwrap_or(inherited.has_request),
        guards_return: if is_location { has_own_guard && has("return") } else { inherited.guards_return },
        is_internal: has("internal") || inherited.is_internal,
    };

    if is_location && here.has_basic && !here.has_user_file && !has("return") {
        gaps.push("a location has \"auth_basic\" and no \"auth_basic_user_file\", so it answers 500".into());
    }
    let skips_authentication = (here.has_basic || here.has_jwt || here.has_request) && !here.guards_return;
    if skips_authentication && !here.is_internal {
        for directive in block.all("return") {
            // A redirect, a refusal or an empty reply gives nothing away.
            if let [status, text] = &*directive.arguments
                && status.text().starts_with('2')
            {
                gaps.push(format!(
                    "\"return {}\" sends {text} to anyone, because it comes before \"auth_basic\", \"auth_jwt\" \
                    and \"auth_request\"; put it in a location that repeats that directive, or turns it off",
                    status.text()
                ));
            }
        }
    }
    for inner in block.inner_blocks() {
        find_gaps(inner, here, gaps);
    }
}
