//! Declaring quotas, and finding the flows and quotas that another process has declared.
//!
//! A writer that has no conf, such as a Lua script in nginx, finds its flows and quotas by name. A reader beside it
//! has declared them in the zone.

use super::meters::Flow;
use super::quota::handle::Quota;
use crate::format::meter::Meter;
use crate::format::quota::{QuotaDeclaration, QuotaPeriod};
use crate::format::table_kind::TableKind;
use crate::{Error, Metrics};

const MAX_QUOTA_NAME_BYTES: usize = 64;

/// Checks the name of a quota, which has up to 64 letters, digits, underscores, hyphens and dots. Such a name can
/// stand in an HTTP header as it is.
pub fn check_quota_name(name: &str) -> Result<(), Error> {
    let has_valid_bytes = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    if has_valid_bytes && (1..=MAX_QUOTA_NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    let cause =
        format!("a quota's name has 1 to {MAX_QUOTA_NAME_BYTES} letters, digits, \"_\", \"-\" and \".\"");
    Err(Error::Invalid { metric: name.into(), cause })
}

impl Metrics {
    /// Declares a quota on `flow`.
    ///
    /// What is added through `flow`, and through its later clones, counts towards the quota at once. What is added
    /// through any other handle counts once it has reached the ledger, as another host's usage does.
    pub fn quota(&self, name: &str, flow: &mut Flow, period: QuotaPeriod) -> Result<Quota, Error> {
        check_quota_name(name)?;
        let declaration = QuotaDeclaration { name: name.into(), flow: flow.name().into(), period };
        let quota = Quota::declare(self, declaration)?;
        flow.count_towards(quota.clone());
        Ok(quota)
    }

    /// Returns the quota called `name` that any process has declared, or `None` if the zone has none.
    ///
    /// This lists the zone's tables, so keep the result for a while. Look again from time to time if the declaring
    /// process may reload its conf.
    pub fn find_quota(&self, name: &str) -> Result<Option<Quota>, Error> {
        check_quota_name(name)?;
        Ok(Quota::open_all(self.zone()).rfind(|quota| quota.name() == name))
    }

    /// Like [`Metrics::find_quota`], for a flow. The flow counts towards the quotas that the zone now has on it.
    pub fn find_flow(&self, name: &str) -> Result<Option<Flow>, Error> {
        let wanted = Some(Meter::Flow(name.into()));
        let tables = self.zone().view().tables()?;
        if !tables.iter().any(|table| !table.retired && TableKind::meter_of(table) == wanted) {
            return Ok(None);
        }
        let mut flow = self.flow(name)?;
        for quota in Quota::open_all(self.zone()).filter(|quota| quota.flow() == name) {
            flow.count_towards(quota);
        }
        Ok(Some(flow))
    }
}
