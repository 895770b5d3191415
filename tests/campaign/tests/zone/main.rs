//! The fault campaign on a zone: writers, a scraper and a reader that flushes to Redis are killed and stopped.
//!
//! The campaign runs in *stages*. After each, the driver kills the writers and checks the totals, and that the zone
//! has leaked nothing. The zone stays open, and keeps its contents, from the first stage to the last.
//!
//! | File | Contents |
//! |---|---|
//! | [`workload`], [`expected`] | What is declared in the zone, and what the board says about it |
//! | [`writer`], [`readers`] | The workers, with the checks that they make as they go |
//! | [`totals`], [`space`] | The driver's checks |
//! | [`stored`] | Reading the totals that have reached Redis |

mod expected;
mod readers;
mod space;
mod stored;
mod totals;
mod workload;
mod writer;

use shmeter_campaign::{Campaign, Role, Worker};
use shmeter_test_kit::Redis;

use crate::totals::TotalsChecker;

const WRITER: Role = Role { name: "writer", kill_percent: 25, stop_percent: 55, steps_per_round: 10 };
const SCRAPER: Role = Role { name: "scraper", kill_percent: 15, stop_percent: 65, steps_per_round: 2 };
/// A reader is killed less often, so that many readers live through several reclaim passes.
const READER: Role = Role { name: "reader", kill_percent: 10, stop_percent: 50, steps_per_round: 2 };
const ROLES: [Role; 10] = [WRITER, WRITER, WRITER, WRITER, WRITER, WRITER, WRITER, WRITER, SCRAPER, READER];

const DEFAULT_FAULTS: u64 = 1000;
const FAULTS_PER_STAGE: u64 = 2000;
const STAGES_PER_REPORT: u64 = 10;

#[test]
fn kills_and_stops_lose_no_count_block_no_process_and_leak_no_space() {
    if let Some(worker) = Worker::current() {
        match ROLES[worker.slot] {
            WRITER => writer::run(&worker),
            SCRAPER => readers::run_scraper(&worker),
            _ => readers::run_reader(&worker),
        }
    }

    let redis = Redis::start("save ''");
    let mut campaign = Campaign::new(&ROLES, DEFAULT_FAULTS);
    stored::publish_url(campaign.folder(), &redis.url());
    let mut totals = TotalsChecker::new(&campaign);

    let mut stages = 0;
    while !campaign.is_complete() {
        totals.avoid_end_of_month();
        campaign.run(FAULTS_PER_STAGE, |victim| {
            if ROLES[victim.slot] == WRITER {
                totals.check_in_flight(victim);
            }
        });
        campaign.kill_all(WRITER);
        campaign.kill_all(SCRAPER);
        totals.check_at_rest();
        space::check_at_rest(totals.zone());
        campaign.assert_no_panics();

        stages += 1;
        if stages % STAGES_PER_REPORT == 0 {
            println!("checked after {} faults", campaign.fault_count());
        }
    }
    totals.print_summary();
}
