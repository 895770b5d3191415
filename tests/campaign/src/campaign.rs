//! The driver's side of a campaign: choosing faults, causing them, and checking that they block no other worker.
//!
//! Faults come in *rounds*:
//!
//! 1. The driver chooses some workers as victims, and a fault for each.
//! 2. It has each victim work without a pause, and signals that victim after a random time.
//! 3. It replaces the victims that it has killed.
//! 4. It waits until every worker that is not stopped has done some more work. A replacement must first start up.
//! 5. It lets the stopped victims continue.
//!
//! A signal finds its victim either running on another core or preempted, and in both cases at an arbitrary
//! instruction. A worker that has done its part of step 4 is idle, which leaves the cores to the replacements.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::board::Board;
use crate::process::WorkerProcess;
use crate::worker::{SlotStates, number_from_env};

/// A worker counts as blocked if it does no work for this long.
const BLOCKED_AFTER: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_micros(50);

/// What a worker does, and how often it is a victim.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Role {
    /// The name under which the role's faults are reported.
    pub name: &'static str,
    /// The percentage of rounds in which the worker is killed.
    pub kill_percent: u32,
    /// The percentage of rounds in which the worker is stopped.
    pub stop_percent: u32,
    /// How many steps the worker must complete while others are stopped. With 2 or more, at least one step both
    /// begins and ends in that time.
    pub steps_per_round: u64,
}

/// What can happen to a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// `SIGKILL`.
    Kill,
    /// `SIGSTOP`, and `SIGCONT` at the end of the round.
    Stop,
}

/// A worker that has a fault in the current round.
#[derive(Clone, Copy)]
pub struct Victim {
    /// The index of the worker's role.
    pub slot: usize,
    /// What happens to the worker.
    pub fault: Fault,
}

/// A running campaign. Dropping it kills the workers, and prints the seed and the counts of faults.
pub struct Campaign {
    /// The campaign's shared memory.
    pub board: Board,
    slots: Vec<Slot>,
    states: SlotStates,
    seed: u64,
    random: fastrand::Rng,
    /// How many workers can run without taking the driver's core, or 1 on a single core.
    spare_cores: usize,
    last_worker_id: u64,
    planned_faults: u64,
    /// The faults so far, by the name of the victim's role.
    fault_counts: BTreeMap<(&'static str, Fault), u64>,
    started: Instant,
    /// This field is last, so that the folder is removed after the workers have been killed.
    folder: TempDir,
}

struct Slot {
    role: Role,
    process: Option<WorkerProcess>,
}

impl Campaign {
    /// Prepares a campaign with one worker for each of `roles`. It has `default_faults`, unless the environment
    /// gives another number.
    pub fn new(roles: &[Role], default_faults: u64) -> Campaign {
        let seed = number_from_env("CAMPAIGN_SEED").unwrap_or(1);
        let planned_faults = number_from_env("CAMPAIGN_FAULTS").unwrap_or(default_faults);
        println!("seed {seed}, {planned_faults} faults planned");
        // On a disk, the kernel would keep writing the zones' pages back.
        let folder = tempfile::tempdir_in("/dev/shm").unwrap();
        let board = Board::open(folder.path());
        let cores = std::thread::available_parallelism().unwrap().get();
        Campaign {
            slots: roles.iter().map(|&role| Slot { role, process: None }).collect(),
            states: SlotStates::open(&board),
            board,
            seed,
            random: fastrand::Rng::with_seed(seed),
            spare_cores: (cores - 1).max(1),
            last_worker_id: 0,
            planned_faults,
            fault_counts: BTreeMap::new(),
            started: Instant::now(),
            folder,
        }
    }

    /// Returns a temporary folder, which the workers know too.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Returns the number of faults so far.
    pub fn fault_count(&self) -> u64 {
        self.fault_counts.values().sum()
    }

    /// Returns whether the campaign has had all of its faults.
    pub fn is_complete(&self) -> bool {
        self.fault_count() >= self.planned_faults
    }

    /// Starts any missing workers, and runs rounds until there have been `faults` more, or the campaign is
    /// complete. No worker is stopped or missing afterwards.
    ///
    /// `inspect` is called for each victim while the victim is stopped, or is dead and not yet replaced.
    pub fn run(&mut self, faults: u64, mut inspect: impl FnMut(Victim)) {
        let target = self.fault_count().saturating_add(faults).min(self.planned_faults);
        self.start_missing_workers();
        self.wait_for_progress_except(&[]);
        while self.fault_count() < target {
            self.run_round(&mut inspect);
        }
    }

    /// Kills the workers of `role`, and does not replace them until the next [`Campaign::run`].
    pub fn kill_all(&mut self, role: Role) {
        let slots = (0..self.slots.len()).filter(|&slot| self.slots[slot].role == role);
        let victims: Vec<Victim> = slots.map(|slot| Victim { slot, fault: Fault::Kill }).collect();
        self.signal_while_working(&victims);
        for victim in victims {
            self.wait_for_effect(victim);
        }
        self.assert_no_panics();
    }

    /// Asserts that no thread of any worker has panicked.
    pub fn assert_no_panics(&self) {
        for (index, slot) in self.slots.iter().enumerate() {
            assert_eq!(self.states.panics.get(index), 0, "a {} has panicked", slot.role.name);
        }
    }

    fn run_round(&mut self, inspect: &mut impl FnMut(Victim)) {
        let victims = self.choose_victims();
        self.signal_while_working(&victims);
        for &victim in &victims {
            self.wait_for_effect(victim);
            inspect(victim);
        }
        self.start_missing_workers();

        let stopped_victims = victims.iter().filter(|victim| victim.fault == Fault::Stop);
        let stopped: Vec<usize> = stopped_victims.map(|victim| victim.slot).collect();
        self.wait_for_progress_except(&stopped);
        for slot in stopped {
            self.process(slot).signal(Signal::CONT);
        }
    }

    fn choose_victims(&mut self) -> Vec<Victim> {
        let mut victims = Vec::new();
        for (slot, Slot { role, .. }) in self.slots.iter().enumerate() {
            let percentile = self.random.u32(..100);
            if percentile < role.kill_percent {
                victims.push(Victim { slot, fault: Fault::Kill });
            } else if percentile < role.kill_percent + role.stop_percent {
                victims.push(Victim { slot, fault: Fault::Stop });
            }
        }
        victims
    }

    /// The victims take turns, so that a core is left for the driver. With every core busy, each signal would wait for
    /// the end of a time slice.
    fn signal_while_working(&mut self, victims: &[Victim]) {
        for group in victims.chunks(self.spare_cores) {
            for victim in group {
                self.states.steps_wanted.set(victim.slot, u64::MAX);
            }
            // A worker that completes a step from now on is not idle, and cannot become so.
            let goals: Vec<u64> = group.iter().map(|victim| self.states.steps.get(victim.slot) + 1).collect();
            for (victim, goal) in group.iter().zip(goals) {
                self.wait_for_steps(victim.slot, goal);
            }
            std::thread::sleep(self.choose_working_time());
            for &victim in group {
                self.signal(victim);
            }
        }
    }

    /// Most times are short, for speed. The others are long enough to reach any part of a slow step.
    fn choose_working_time(&mut self) -> Duration {
        let max_micros = if self.random.u32(..10) == 0 { 4000 } else { 200 };
        Duration::from_micros(self.random.u64(..max_micros))
    }

    fn signal(&mut self, Victim { slot, fault }: Victim) {
        *self.fault_counts.entry((self.slots[slot].role.name, fault)).or_default() += 1;
        match fault {
            Fault::Kill => {
                self.states.ids.set(slot, 0);
                self.process(slot).signal(Signal::KILL);
            }
            Fault::Stop => self.process(slot).signal(Signal::STOP),
        }
    }

    fn wait_for_effect(&mut self, Victim { slot, fault }: Victim) {
        match fault {
            Fault::Kill => self.slots[slot].process.take().unwrap().wait_until_killed(),
            Fault::Stop => self.process(slot).wait_until_stopped(),
        }
    }

    fn start_missing_workers(&mut self) {
        for (index, slot) in self.slots.iter_mut().enumerate() {
            if slot.process.is_none() {
                self.last_worker_id += 1;
                self.states.ids.set(index, self.last_worker_id);
                let seed = self.random.u64(..);
                slot.process =
                    Some(WorkerProcess::spawn(self.folder.path(), index, self.last_worker_id, seed));
            }
        }
    }

    /// Waits until every worker but those in the slots `stopped` has done its steps for one round.
    fn wait_for_progress_except(&self, stopped: &[usize]) {
        let SlotStates { steps, steps_wanted, .. } = &self.states;
        for (slot, Slot { role, .. }) in self.slots.iter().enumerate() {
            steps_wanted.set(slot, steps.get(slot) + role.steps_per_round);
        }
        for slot in (0..self.slots.len()).filter(|slot| !stopped.contains(slot)) {
            self.wait_for_steps(slot, steps_wanted.get(slot));
        }
    }

    /// Waits until the count of steps in `slot` has reached `goal`.
    fn wait_for_steps(&self, slot: usize, goal: u64) {
        let role = self.slots[slot].role.name;
        let began = Instant::now();
        while self.states.steps.get(slot) < goal {
            self.assert_no_panics();
            assert!(began.elapsed() < BLOCKED_AFTER, "the {role} in slot {slot} is blocked, or has died");
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    fn process(&self, slot: usize) -> &WorkerProcess {
        self.slots[slot].process.as_ref().unwrap()
    }
}

impl Drop for Campaign {
    fn drop(&mut self) {
        let faults = self.fault_count();
        let seconds = self.started.elapsed().as_secs_f64();
        let rate = faults as f64 / seconds;
        println!("seed {}: {faults} faults in {seconds:.1} s, or {rate:.0} a second", self.seed);
        for ((role, fault), count) in &self.fault_counts {
            println!("{count:>10}  {fault:?} {role}");
        }
    }
}
