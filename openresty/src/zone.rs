//! Opening a zone (the shared-memory file that holds the metrics), and the work that a worker's timer does on it.

use std::path::{Path, PathBuf};

use shmeter::shm::{self, OpenOptions, Origin, Progress, Zone};
use shmeter::{Metrics, ReplacedTables, SteppedReclaim};

use crate::failure::{Failure, free, guard};
use crate::logger;
use crate::text::ShmeterText;

/// An open zone.
pub struct ShmeterZone {
    pub(crate) metrics: Metrics,
    /// The size in bytes, which is not the size that was asked for if the zone was already in use.
    size: u64,
    reclaim: SteppedReclaim,
    replaced_tables: ReplacedTables,
}

/// How far a pass of reclaim has come.
#[repr(C)]
pub enum ShmeterReclaimStatus {
    /// The pass has more work.
    More,
    /// The pass waits for another process to finish a write.
    Waiting,
    /// The pass has ended, or another process reclaims the zone.
    Done,
    /// The step has failed.
    Failed,
}

/// Returns the effective user id of this process.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_user_id() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Returns the default path of the zone for nginx's `prefix` and the name of a shared dict.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_default_zone_path(prefix: ShmeterText, dict_name: ShmeterText) -> ShmeterText {
    guard(ShmeterText::borrowing(b""), || {
        Ok(ShmeterText::returned(default_path(prefix.as_path(), &dict_name.to_lossy_string())))
    })
}

fn default_path(prefix: &Path, dict_name: &str) -> String {
    let absolute = std::path::absolute(prefix).unwrap_or_else(|_| prefix.to_owned());
    // Collecting the components drops any slash at the end.
    let prefix: PathBuf = absolute.components().collect();
    // A restart or an upgrade finds its zone by this name, so the hash must be the same in every release. The
    // output of rapidhash's `v3` is fixed.
    let hash = rapidhash::v3::rapidhash_v3(prefix.as_os_str().as_encoded_bytes());
    format!("/dev/shm/shmeter-nginx-{hash:016x}-{}.zone", dict_name.replace('/', "%2F"))
}

/// Opens the zone at `path`, or creates it with `size` bytes. A zone that is in use keeps its size. Returns null
/// on failure.
///
/// `owner` is the id of the user that the zone is private to. Only root may name a user other than itself.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_zone_open(path: ShmeterText, size: u64, owner: u32) -> Option<Box<ShmeterZone>> {
    guard(None, || {
        logger::install();
        let zone = open_for_owner(path.as_path(), size, owner)?;
        let metrics = Metrics::new(zone)?;
        Ok(Some(Box::new(ShmeterZone {
            size: metrics.zone().usage().size,
            reclaim: SteppedReclaim::new(&metrics),
            replaced_tables: ReplacedTables::new(&metrics),
            metrics,
        })))
    })
}

fn open_for_owner(path: &Path, size: u64, owner: u32) -> Result<Zone, Failure> {
    let is_for_other_user = owner != shmeter_user_id();
    if is_for_other_user {
        shm::trust_zones_of(owner);
    }
    let (zone, origin) = OpenOptions::new(size).adopt_size(true).open(path)?;
    if is_for_other_user {
        std::os::unix::fs::fchown(zone.share()?, Some(owner), None).map_err(Failure::ZoneOwner)?;
    }
    log_origin(&origin, path);
    Ok(zone)
}

/// Logs what became of the values that the file at `path` held, unless they are simply still there.
fn log_origin(origin: &Origin, path: &Path) {
    let path = path.display();
    match origin {
        Origin::Resized { from, .. } => {
            log::info!("resized the zone {path} from {from} bytes, with its values")
        }
        Origin::Replaced { damage, set_aside, .. } => {
            log::error!("the zone {path} was damaged: {damage}; it is set aside as {}", set_aside.display());
        }
        _ => {}
    }
}

/// Closes a zone. The zone stays mapped until its metrics and scrapes have been freed too.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_zone_free(zone: Option<Box<ShmeterZone>>) {
    free(zone);
}

/// Returns the size of a zone in bytes.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_zone_size(zone: &ShmeterZone) -> u64 {
    zone.size
}

/// Removes what is left of metrics that this process has declared differently from processes that have exited.
/// Returns `false` on failure.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_zone_settle_declarations(zone: &mut ShmeterZone) -> bool {
    guard(false, || {
        zone.replaced_tables.settle()?;
        Ok(true)
    })
}

/// Frees expired and deleted series for a fraction of a millisecond, unless another process does that work.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_zone_reclaim_step(zone: &mut ShmeterZone) -> ShmeterReclaimStatus {
    guard(ShmeterReclaimStatus::Failed, || {
        Ok(match zone.reclaim.step()? {
            Progress::Done => ShmeterReclaimStatus::Done,
            Progress::Waiting => ShmeterReclaimStatus::Waiting,
            _ => ShmeterReclaimStatus::More,
        })
    })
}

/// Lets another process reclaim the zone.
#[unsafe(no_mangle)]
pub extern "C" fn shmeter_zone_stop_reclaiming(zone: &mut ShmeterZone) {
    guard((), || {
        zone.reclaim.stop();
        Ok(())
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_path_follows_the_prefix_and_the_dict_however_the_prefix_is_spelled() {
        let path = |prefix: &str, dict_name| default_path(Path::new(prefix), dict_name);
        assert_eq!(path("/usr/share/nginx/", "metrics"), path("/usr/./share/nginx", "metrics"));
        assert_eq!(path("./", "metrics"), default_path(&std::env::current_dir().unwrap(), "metrics"));
        assert_ne!(path("/a", "metrics"), path("/b", "metrics"));
        assert!(path("/a", "../metrics").ends_with("-..%2Fmetrics.zone"));
    }
}
