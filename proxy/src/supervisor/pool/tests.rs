//! Tests of the worker pool's decisions, with fake processes and a clock that moves only when a test moves
//! it.
//!
//! - A *generation* is one loading of the conf, with its workers.
//! - To *retire* a worker is to tell it to exit, either by a *drain*, which lets open requests finish, or by
//!   a *stop*, which cuts them off.
//! - A *tick* is one of the master's periodic checks of its workers.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::{Duration, Instant};

use shmeter_pingora::admin::{Fault, Role, WorkerInfo, WorkerList};

use super::process::{ChildEvent, GenerationId, ROLES, Spawner, WorkerProcess};
use super::supervised_worker::{
    ExitMode, MAX_SILENT_TICKS, MAX_STARTING_TICKS, MAX_WRITER_SILENT_TICKS, MIN_HEALTHY_UPTIME, TICK,
    WRITER_STOP_TIMEOUT, WorkerSummary,
};
use super::worker_pool::WorkerPool;
use crate::supervisor::control::{Command, Status};

// Fake pids count up from 1, so these are the pids of the first generation.
const READER: u32 = 1;
const WRITER: u32 = 2;

const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// Something that the pool has done to the outside world.
#[derive(Debug, PartialEq)]
enum Action {
    Spawn(Role),
    CountRestart(Role),
    Send(u32, Command),
    Kill(u32),
}

/// Stands in for the operating system, and records what the pool does.
#[derive(Default)]
struct FakeSystem {
    actions: RefCell<Vec<Action>>,
    last_pid: Cell<u32>,
    refuses_to_spawn: Cell<bool>,
}

impl FakeSystem {
    fn record(&self, action: Action) {
        self.actions.borrow_mut().push(action);
    }
}

struct FakeProcess {
    pid: u32,
    system: Rc<FakeSystem>,
}

impl WorkerProcess for FakeProcess {
    fn pid(&self) -> u32 {
        self.pid
    }

    fn send(&self, command: Command) {
        self.system.record(Action::Send(self.pid, command));
    }

    fn kill(&self) {
        self.system.record(Action::Kill(self.pid));
    }
}

/// A generation of one reader and one writer.
struct FakeGeneration {
    id: GenerationId,
    system: Rc<FakeSystem>,
}

impl Spawner for FakeGeneration {
    type Process = FakeProcess;

    fn generation(&self) -> GenerationId {
        self.id
    }

    fn worker_count(&self, _role: Role) -> u32 {
        1
    }

    fn spawn(&self, role: Role) -> io::Result<FakeProcess> {
        if self.system.refuses_to_spawn.get() {
            return Err(io::Error::other("no more processes"));
        }
        self.system.record(Action::Spawn(role));
        let pid = self.system.last_pid.get() + 1;
        self.system.last_pid.set(pid);
        Ok(FakeProcess { pid, system: self.system.clone() })
    }

    fn count_restart(&self, role: Role) {
        self.system.record(Action::CountRestart(role));
    }
}

/// A pool, with the generation and the clock that a master would drive it with.
struct Fixture {
    pool: WorkerPool<FakeProcess>,
    current: FakeGeneration,
    system: Rc<FakeSystem>,
    now: Instant,
}

impl Fixture {
    /// Returns a pool whose reader and writer have been started, and are not yet ready.
    fn starting() -> Fixture {
        let system = Rc::new(FakeSystem::default());
        let current = FakeGeneration { id: GenerationId::FIRST, system: system.clone() };
        let mut fixture = Fixture { pool: WorkerPool::new(), current, system, now: Instant::now() };
        fixture.pool.spawn_generation(&fixture.current, fixture.now).unwrap();
        assert_eq!(fixture.take_actions(), [Action::Spawn(Role::Reader), Action::Spawn(Role::Writer)]);
        fixture
    }

    /// Returns a pool whose reader and writer are ready, and have run for long enough that an exit does not
    /// count as an early failure. Repeated early failures delay a worker's replacement.
    fn serving() -> Fixture {
        let mut fixture = Fixture::starting();
        fixture.report(READER, Status::Ready);
        fixture.report(WRITER, Status::Ready);
        fixture.now += MIN_HEALTHY_UPTIME;
        fixture
    }

    /// Starts the workers of a new generation, and makes that generation the current one.
    fn start_next_generation(&mut self) {
        self.current.id = self.current.id.next();
        self.pool.spawn_generation(&self.current, self.now).unwrap();
        self.take_actions();
    }

    /// Returns what the pool has done since the last call.
    fn take_actions(&self) -> Vec<Action> {
        self.system.actions.take()
    }

    fn report(&mut self, pid: u32, status: Status) {
        let exit = self.pool.handle_event(ChildEvent::Status { pid, status }, Some(DRAIN_TIMEOUT), self.now);
        assert!(exit.is_none());
    }

    /// Has a worker exit with the code 3, and returns the pool's message if the exit was unexpected.
    fn exit(&mut self, pid: u32) -> Option<String> {
        // A raw wait status has the exit code in its second byte.
        let event = ChildEvent::Exited { pid, exit: Ok(ExitStatus::from_raw(3 << 8)) };
        let exit = self.pool.handle_event(event, Some(DRAIN_TIMEOUT), self.now);
        exit.map(|exit| exit.to_string())
    }

    /// Retires the workers of `role`, and discards the record of the commands that this sends.
    fn retire(&mut self, role: Role, mode: ExitMode, timeout: Duration) {
        self.pool.retire_role(role, mode, self.now + timeout);
        self.take_actions();
    }

    /// Lets `duration` pass, tick by tick, and returns what the pool has done.
    fn run_for(&mut self, duration: Duration) -> Vec<Action> {
        let end = self.now + duration;
        while self.now < end {
            self.now += TICK;
            self.pool.tick(self.now);
        }
        self.take_actions()
    }

    /// Asserts that the pool does nothing until `delay` has passed, and then does `action`.
    #[track_caller]
    fn assert_acts_after(&mut self, delay: Duration, action: Action) {
        assert_eq!(self.run_for(delay - TICK), []);
        assert_eq!(self.run_for(TICK), [action]);
    }

    /// Has the pool start the replacements that are due, and returns what the pool has done.
    fn restart(&mut self) -> Vec<Action> {
        self.pool.restart_due_workers(&self.current, &ROLES, self.now);
        self.take_actions()
    }

    /// Has the newest worker exit, and returns how long the pool takes to replace it.
    fn time_to_replace_newest_worker(&mut self) -> Duration {
        self.exit(self.system.last_pid.get()).unwrap();
        let exited_at = self.now;
        while self.restart().is_empty() {
            assert!(self.now - exited_at < Duration::from_secs(60), "the worker is never replaced");
            self.now += TICK;
        }
        self.now - exited_at
    }

    /// Has the pool retire its faulty workers and start their replacements, and returns what it has done.
    fn replace_faulty(&mut self) -> Vec<Action> {
        self.pool.replace_faulty_workers(Duration::from_secs(3600), self.now);
        self.restart()
    }

    fn retirement_failure(&mut self) -> Option<String> {
        self.pool.take_retirement_failure().map(|failure| failure.to_string())
    }
}

fn replacement_of(pid: u32, role: Role) -> [Action; 3] {
    [Action::Send(pid, Command::Drain), Action::Spawn(role), Action::CountRestart(role)]
}

fn restart_of(role: Role) -> [Action; 2] {
    [Action::Spawn(role), Action::CountRestart(role)]
}

#[test]
fn a_generation_is_ready_once_all_of_its_own_workers_are() {
    let mut fixture = Fixture::starting();
    fixture.report(WRITER, Status::Ready);
    assert!(!fixture.pool.is_ready(&fixture.current));
    fixture.report(READER, Status::Ready);
    assert!(fixture.pool.is_ready(&fixture.current));

    fixture.start_next_generation();
    assert!(!fixture.pool.is_ready(&fixture.current));
}

#[test]
fn a_failure_to_spawn_names_the_role() {
    let mut fixture = Fixture::serving();
    fixture.system.refuses_to_spawn.set(true);
    let error = fixture.pool.spawn_generation(&fixture.current, fixture.now).unwrap_err();
    assert_eq!(error.to_string(), "cannot start a reader: no more processes");
}

#[test]
fn a_worker_that_does_not_start_in_time_is_killed() {
    let mut fixture = Fixture::starting();
    // The reader exits first, so that only the writer is left to be killed.
    fixture.exit(READER).unwrap();
    fixture.assert_acts_after(TICK * (MAX_STARTING_TICKS + 1), Action::Kill(WRITER));
    assert_eq!(fixture.exit(WRITER).unwrap(), "the writer 2 ended: it has not started in time");
}

#[test]
fn a_crashed_worker_is_reported_and_replaced_once() {
    let mut fixture = Fixture::serving();
    assert_eq!(fixture.exit(WRITER).unwrap(), "the writer 2 ended: exit status: 3");
    assert_eq!(fixture.restart(), restart_of(Role::Writer));
    assert_eq!(fixture.restart(), []);
}

#[test]
fn a_workers_own_error_is_reported_in_place_of_its_exit_status() {
    let mut fixture = Fixture::starting();
    fixture.report(WRITER, Status::Failed("no room".into()));
    assert_eq!(fixture.exit(WRITER).unwrap(), "the writer 2 ended: no room");
}

#[test]
fn early_failures_delay_the_replacement_until_a_worker_stays_up() {
    let mut fixture = Fixture::starting();
    for expected_millis in [0, 100, 200, 400] {
        assert_eq!(fixture.time_to_replace_newest_worker().as_millis(), expected_millis);
    }

    // A worker that is ready for too short a time has failed early, and so has a worker that is never ready.
    fixture.report(fixture.system.last_pid.get(), Status::Ready);
    assert_eq!(fixture.time_to_replace_newest_worker().as_millis(), 800);
    fixture.now += MIN_HEALTHY_UPTIME;
    assert_eq!(fixture.time_to_replace_newest_worker().as_millis(), 1600);

    fixture.report(fixture.system.last_pid.get(), Status::Ready);
    fixture.now += MIN_HEALTHY_UPTIME;
    assert_eq!(fixture.time_to_replace_newest_worker(), Duration::ZERO);
}

#[test]
fn a_replacement_that_cannot_be_spawned_is_retried_with_a_back_off() {
    let mut fixture = Fixture::serving();
    fixture.exit(WRITER).unwrap();
    fixture.system.refuses_to_spawn.set(true);
    // The first failure to spawn is retried at once. The second starts a back-off of 100 ms.
    assert_eq!(fixture.restart(), []);
    assert_eq!(fixture.restart(), []);

    fixture.system.refuses_to_spawn.set(false);
    assert_eq!(fixture.restart(), []);
    fixture.now += Duration::from_millis(100);
    assert_eq!(fixture.restart(), restart_of(Role::Writer));
}

#[test]
fn a_worker_of_an_old_generation_is_not_replaced() {
    let mut fixture = Fixture::serving();
    fixture.exit(WRITER).unwrap();
    fixture.start_next_generation();
    assert_eq!(fixture.restart(), []);
}

#[test]
fn a_worker_whose_role_is_no_longer_needed_is_not_replaced() {
    let mut fixture = Fixture::serving();
    fixture.exit(WRITER).unwrap();
    fixture.exit(READER).unwrap();
    fixture.pool.restart_due_workers(&fixture.current, &[Role::Reader], fixture.now);
    assert_eq!(fixture.take_actions(), restart_of(Role::Reader));
    assert_eq!(fixture.restart(), []);
}

#[test]
fn a_reader_is_killed_once_its_heartbeats_stop() {
    let mut fixture = Fixture::serving();
    assert_eq!(fixture.run_for(TICK * MAX_SILENT_TICKS), []);
    fixture.report(READER, Status::Heartbeat);
    fixture.assert_acts_after(TICK * (MAX_SILENT_TICKS + 1), Action::Kill(READER));

    // The kill is not repeated while the process is on its way out.
    assert_eq!(fixture.run_for(TICK * 10), []);
    assert_eq!(fixture.exit(READER).unwrap(), "the reader 1 ended: it hangs");
}

#[test]
fn a_pause_of_the_master_does_not_make_a_reader_look_hung() {
    let mut fixture = Fixture::serving();
    // The master counts a reader's silence in ticks, and this hour passes without any.
    fixture.now += Duration::from_secs(3600);
    assert_eq!(fixture.run_for(TICK), []);
}

#[test]
fn a_slow_drain_turns_into_a_stop_and_then_into_a_kill() {
    let mut fixture = Fixture::serving();
    fixture.retire(Role::Writer, ExitMode::Drain, DRAIN_TIMEOUT);
    fixture.assert_acts_after(DRAIN_TIMEOUT, Action::Send(WRITER, Command::Stop));
    fixture.assert_acts_after(WRITER_STOP_TIMEOUT, Action::Kill(WRITER));

    assert_eq!(fixture.exit(WRITER), None);
    assert!(!fixture.pool.has_writers());
    assert_eq!(fixture.restart(), []);
    assert_eq!(fixture.retirement_failure(), None);
}

#[test]
fn a_stopped_reader_gets_the_flush_timeout_and_killing_it_is_a_failure() {
    let flush_timeout = Duration::from_secs(4);
    let mut fixture = Fixture::serving();
    fixture.pool.set_flush_timeout(flush_timeout);
    fixture.retire(Role::Reader, ExitMode::Drain, DRAIN_TIMEOUT);
    fixture.assert_acts_after(DRAIN_TIMEOUT, Action::Send(READER, Command::Stop));
    // Without a heartbeat, the reader would be killed as hung before its flush timeout is over.
    fixture.report(READER, Status::Heartbeat);
    fixture.assert_acts_after(flush_timeout, Action::Kill(READER));

    assert_eq!(fixture.exit(READER), None);
    assert_eq!(fixture.retirement_failure().unwrap(), "a reader has not stopped in time");
}

#[test]
fn a_draining_reader_that_hangs_is_killed_before_its_deadline() {
    let mut fixture = Fixture::serving();
    // This deadline is later than the time at which a silent reader counts as hung.
    fixture.retire(Role::Reader, ExitMode::Drain, Duration::from_secs(25));
    fixture.assert_acts_after(TICK * (MAX_SILENT_TICKS + 1), Action::Kill(READER));
    assert_eq!(fixture.exit(READER), None);
    assert_eq!(fixture.retirement_failure().unwrap(), "a reader hangs");
}

#[test]
fn retiring_a_worker_again_can_only_hasten_its_exit() {
    let mut fixture = Fixture::serving();
    fixture.retire(Role::Writer, ExitMode::Drain, DRAIN_TIMEOUT);
    fixture.retire(Role::Writer, ExitMode::Stop, WRITER_STOP_TIMEOUT);
    fixture.retire(Role::Writer, ExitMode::Drain, DRAIN_TIMEOUT);
    fixture.assert_acts_after(WRITER_STOP_TIMEOUT, Action::Kill(WRITER));
}

#[test]
fn a_retired_worker_stays_retired_if_it_then_reports_ready() {
    let mut fixture = Fixture::starting();
    fixture.retire(Role::Writer, ExitMode::Drain, DRAIN_TIMEOUT);
    fixture.report(WRITER, Status::Ready);
    assert!(fixture.pool.has_retiring_worker(GenerationId::FIRST));
}

#[test]
fn the_error_of_a_retired_worker_outlasts_a_later_clean_exit() {
    let mut fixture = Fixture::serving();
    fixture.retire(Role::Reader, ExitMode::Drain, DRAIN_TIMEOUT);
    fixture.retire(Role::Writer, ExitMode::Drain, DRAIN_TIMEOUT);
    fixture.report(READER, Status::Failed("rows are lost".into()));
    assert_eq!(fixture.exit(READER), None);
    assert_eq!(fixture.exit(WRITER), None);

    assert!(fixture.pool.is_empty());
    assert_eq!(fixture.retirement_failure().unwrap(), "rows are lost");
}

#[test]
fn a_signalled_worker_drains_and_is_replaced_a_tick_later() {
    let mut fixture = Fixture::serving();
    // A worker reports a signal such as `SIGTERM` to the master, and the second report must change nothing.
    // The replacement waits a tick in case the master got the signal too, and is about to shut down.
    fixture.report(WRITER, Status::Signalled);
    fixture.report(WRITER, Status::Signalled);
    assert_eq!(fixture.restart(), [Action::Send(WRITER, Command::Drain)]);
    fixture.now += TICK;
    assert_eq!(fixture.restart(), restart_of(Role::Writer));
    assert_eq!(fixture.exit(WRITER), None);
}

#[test]
fn a_signal_to_a_worker_is_ignored_during_a_shutdown() {
    let mut fixture = Fixture::serving();
    let event = ChildEvent::Status { pid: READER, status: Status::Signalled };
    // During a shutdown, the master passes `None` as the drain timeout.
    fixture.pool.handle_event(event, None, fixture.now);
    fixture.now += TICK;
    assert_eq!(fixture.restart(), []);
}

#[test]
fn the_old_generation_is_tracked_until_it_stops_accepting_and_exits() {
    let mut fixture = Fixture::serving();
    fixture.start_next_generation();
    let current = fixture.current.id;
    fixture.pool.drain_other_generations(current, fixture.now + DRAIN_TIMEOUT);
    assert_eq!(
        fixture.take_actions(),
        [Action::Send(READER, Command::Drain), Action::Send(WRITER, Command::Drain)]
    );
    assert!(!fixture.pool.has_retiring_worker(current));

    for pid in [READER, WRITER] {
        assert!(!fixture.pool.have_retired_workers_stopped_accepting());
        fixture.report(pid, Status::StoppedAccepting);
    }
    assert!(fixture.pool.have_retired_workers_stopped_accepting());

    for pid in [READER, WRITER] {
        assert!(fixture.pool.has_other_generations(current));
        assert_eq!(fixture.exit(pid), None);
    }
    assert!(!fixture.pool.has_other_generations(current));
}

#[test]
fn the_final_flush_starts_a_reader_only_if_every_reader_is_retired() {
    let mut fixture = Fixture::serving();
    // At a shutdown a reader must flush for the last time. A retired reader cannot, because it is already
    // leaving its work to the next reader.
    let final_flush = |pid| Action::Send(pid, Command::FinalFlushOnExit);
    fixture.exit(WRITER).unwrap();
    fixture.pool.request_final_flush(&fixture.current, fixture.now);
    assert_eq!(fixture.take_actions(), [final_flush(READER)]);

    fixture.retire(Role::Reader, ExitMode::Drain, DRAIN_TIMEOUT);
    fixture.pool.request_final_flush(&fixture.current, fixture.now);
    let new_reader = fixture.system.last_pid.get();
    assert_eq!(
        fixture.take_actions(),
        [Action::Spawn(Role::Reader), final_flush(READER), final_flush(new_reader)]
    );
}

#[test]
fn the_worker_list_is_ready_only_with_a_ready_writer_and_a_wish_for_traffic() {
    let mut fixture = Fixture::starting();
    fixture.report(READER, Status::Ready);
    // The argument is `wants_traffic`, which the master sets to false while it starts or shuts down.
    assert!(!fixture.pool.worker_list(true).ready);
    fixture.report(WRITER, Status::Ready);
    assert!(fixture.pool.worker_list(true).ready);
    assert!(!fixture.pool.worker_list(false).ready);

    fixture.retire(Role::Writer, ExitMode::Drain, DRAIN_TIMEOUT);
    let expected = WorkerList {
        ready: false,
        lacks_writers: true,
        workers: vec![WorkerInfo { pid: READER, role: Role::Reader }],
        draining: vec![WorkerInfo { pid: WRITER, role: Role::Writer }],
    };
    assert_eq!(fixture.pool.worker_list(true), expected);
}

#[test]
fn the_worker_list_goes_only_to_readers_and_only_when_it_changes() {
    let mut fixture = Fixture::serving();
    for wants_traffic in [true, false] {
        let list = fixture.pool.worker_list(wants_traffic);
        fixture.pool.publish_worker_list(&list);
        fixture.pool.publish_worker_list(&list);
        assert_eq!(fixture.take_actions(), [Action::Send(READER, Command::SetWorkerList(list))]);
    }
}

#[test]
fn adopted_workers_keep_their_deadlines_and_a_missing_one_is_replaced() {
    let mut fixture = Fixture::serving();
    fixture.retire(Role::Writer, ExitMode::Drain, DRAIN_TIMEOUT);

    // In an upgrade, the next program builds a new pool from the summaries of the old one.
    let old_pool = std::mem::replace(&mut fixture.pool, WorkerPool::new());
    for WorkerSummary { process, role, exit } in old_pool.summaries() {
        let process = FakeProcess { pid: process.pid, system: fixture.system.clone() };
        let generation = if exit.is_some() { fixture.current.id.next() } else { fixture.current.id };
        fixture.pool.adopt(WorkerSummary { process, role, exit }, generation, fixture.now);
    }
    assert_eq!(fixture.take_actions(), [Action::Send(WRITER, Command::Drain)]);
    fixture.assert_acts_after(DRAIN_TIMEOUT, Action::Send(WRITER, Command::Stop));

    fixture.pool.replace_missing_workers(&fixture.current, fixture.now);
    assert_eq!(fixture.restart(), restart_of(Role::Writer));
}

#[test]
fn a_silent_writer_is_replaced_and_is_killed_only_later() {
    let mut fixture = Fixture::serving();
    // The reader goes first, so that only the writer is left to be silent.
    fixture.retire(Role::Reader, ExitMode::Drain, DRAIN_TIMEOUT);
    fixture.exit(READER);
    fixture.run_for(TICK * MAX_SILENT_TICKS);
    assert_eq!(fixture.replace_faulty(), []);
    fixture.run_for(TICK);
    assert_eq!(fixture.replace_faulty(), replacement_of(WRITER, Role::Writer));
    assert!(!fixture.pool.worker_list(true).ready);

    fixture.assert_acts_after(TICK * (MAX_WRITER_SILENT_TICKS - MAX_SILENT_TICKS), Action::Kill(WRITER));
    assert_eq!(fixture.pool.take_faults(), [(Role::Writer, Fault::Hang, 1)]);
}

#[test]
fn writers_that_panic_are_replaced_one_at_a_time() {
    let mut fixture = Fixture::serving();
    fixture.report(WRITER, Status::Panicked(2));
    assert_eq!(fixture.replace_faulty(), replacement_of(WRITER, Role::Writer));
    assert_eq!(fixture.pool.take_faults(), [(Role::Writer, Fault::Panic, 2)]);

    let second_writer = fixture.system.last_pid.get();
    fixture.report(second_writer, Status::Ready);
    fixture.report(second_writer, Status::Panicked(1));
    fixture.now += MIN_HEALTHY_UPTIME;
    assert_eq!(fixture.replace_faulty(), []);
    fixture.exit(WRITER);
    assert_eq!(fixture.replace_faulty(), replacement_of(second_writer, Role::Writer));
}

#[test]
fn a_reader_is_replaced_for_a_failed_reclaim_loop_and_not_for_another_panic() {
    let mut fixture = Fixture::serving();
    fixture.report(READER, Status::Panicked(1));
    assert_eq!(fixture.replace_faulty(), []);
    fixture.report(READER, Status::ReclaimFailed { has_hung: true });
    assert_eq!(fixture.replace_faulty(), replacement_of(READER, Role::Reader));
    assert_eq!(fixture.pool.take_faults(), [(Role::Reader, Fault::Panic, 1), (Role::Reader, Fault::Hang, 1)]);
}

#[test]
fn a_crash_of_a_retired_reader_is_a_failure_and_that_of_a_writer_is_not() {
    let mut fixture = Fixture::serving();
    fixture.retire(Role::Writer, ExitMode::Drain, DRAIN_TIMEOUT);
    fixture.exit(WRITER);
    assert_eq!(fixture.retirement_failure(), None);

    fixture.retire(Role::Reader, ExitMode::Drain, DRAIN_TIMEOUT);
    fixture.exit(READER);
    let expected = "a reader ended before its last flush was done: exit status: 3";
    assert_eq!(fixture.retirement_failure().unwrap(), expected);
}
