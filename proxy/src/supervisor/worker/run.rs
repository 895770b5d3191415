//! A worker process from start to exit: taking what the master hands over, serving, and obeying the master's
//! commands.
//!
//! The worker's stdin is its *control socket*, over which the master sends the open files, the conf and the
//! commands.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;

use shmeter::Metrics;
use shmeter::shm::Zone;
use shmeter_pingora::admin::Role;
use tokio::net::UnixStream;
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::mpsc;

use super::context::{CommandState, StatusSender, WorkerContext};
use super::error::WorkerError;
use super::{last_lines, memory, reader, setup, writer};
use crate::config::Conf;
use crate::logs::{self, LossReporter};
use crate::supervisor::control::{Command, MessageReader, Status, receive_descriptors, send_message};
use crate::supervisor::proxy_definition::ProxyDefinition;
use crate::supervisor::signals::{Signal, Signals};
use crate::supervisor::{logger, runtime};

/// Runs this process as a worker of the master that started it, and returns when the worker is to exit.
pub(crate) fn run(role: Role, proxy: &ProxyDefinition) -> Result<(), WorkerError> {
    let runtime = runtime::single_threaded()?;
    let signals = Signals::install(&runtime)?;
    configure_process()?;
    logger::install(role.as_str(), proxy)?;

    let control_socket = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let descriptors = receive_descriptors(&control_socket).map_err(WorkerError::NotStartedByMaster)?;
    control_socket.set_nonblocking(true)?;

    runtime.spawn(memory::keep_returning_free_memory());
    let worker = Worker { role, proxy, descriptors, signals };
    let outcome = runtime.block_on(worker.work_and_report(control_socket));
    // Dropping the runtime would wait for its blocking tasks, such as a query that is waiting for the store.
    runtime.shutdown_background();
    outcome
}

fn configure_process() -> io::Result<()> {
    setup::die_with_master()?;
    // The master starts a worker as `/proc/self/exe`, so `ps` and `pkill` would otherwise know it as `exe`.
    rustix::thread::set_name(c"shmeter")?;
    Ok(())
}

/// A worker that has its open files, and has yet to receive its conf.
struct Worker<'a> {
    role: Role,
    proxy: &'a ProxyDefinition,
    /// The zone, then the handover file, and then the listening sockets. In the *handover file*, an exiting
    /// reader saves the in-memory store for the next reader to load.
    descriptors: Vec<OwnedFd>,
    signals: Signals,
}

impl Worker<'_> {
    /// Does the worker's job, and meanwhile writes its statuses to the master. The last status is the error,
    /// if any.
    async fn work_and_report(
        self,
        control_socket: std::os::unix::net::UnixStream,
    ) -> Result<(), WorkerError> {
        let (read_half, mut write_half) = UnixStream::from_std(control_socket)?.into_split();
        let (status_sender, mut statuses) = mpsc::unbounded_channel();

        let work = async move {
            let to_master = StatusSender(status_sender);
            let outcome = self.work(MessageReader::new(read_half), &to_master).await;
            if let Err(error) = &outcome {
                to_master.send(Status::Failed(error.to_string()));
            }
            outcome
        };
        // `report` ends only once `work` has dropped the sender and the queue is empty, so no status is lost
        // when the worker exits.
        let report = async {
            while let Some(status) = statuses.recv().await {
                // A write fails only if the master has gone, which `work` notices by itself.
                let _ = send_message(&mut write_half, &status).await;
            }
        };
        let (outcome, ()) = tokio::join!(work, report);
        outcome
    }

    /// Builds the conf and joins the zone. Then serves in the worker's role, while carrying out the master's
    /// commands.
    async fn work(
        self,
        mut from_master: MessageReader<OwnedReadHalf>,
        to_master: &StatusSender,
    ) -> Result<(), WorkerError> {
        let Worker { role, proxy, descriptors, mut signals } = self;
        // The snapshot holds the text of the conf's files as the master read them.
        let snapshot = from_master.receive().await.ok_or(WorkerError::MasterGone)?;
        // A worker has one conf for its whole life. Leaking the conf lets every task and thread borrow from
        // it.
        let conf: &'static Conf = Box::leak(Box::new(Conf::from_snapshot(snapshot, &proxy.variables)?));
        // If the log can no longer be opened, the worker logs to standard error and still serves.
        logger::reopen(&conf.processes.error_log);
        setup::apply_conf(conf, role, proxy)?;

        let mut descriptors = descriptors.into_iter();
        let zone_descriptor = descriptors.next().ok_or(WorkerError::MissingZone)?;
        let zone = Zone::join(zone_descriptor, &conf.zone.path)?;
        let handover_file = File::from(descriptors.next().ok_or(WorkerError::MissingHandoverFile)?);
        let sockets = descriptors.collect();

        let metrics = Metrics::with_prefix(zone, &conf.metrics.prefix)?;
        let log_losses = LossReporter::new(&metrics)?;
        let mut report_log_losses = pin!(log_losses.run());
        let commands = CommandState::default();
        // Everything that may still accept a connection holds a clone of `accept_guard`. The channel closes
        // when the last clone is dropped, and the loop below then tells the master. Nothing is sent on the
        // channel, so its capacity does not matter.
        let (accept_guard, mut accept_guards) = mpsc::channel(1);
        let context = WorkerContext { conf, metrics, sockets, accept_guard, to_master, commands: &commands };
        let mut serve = pin!(async {
            let outcome = match role {
                Role::Writer => writer::serve(context, proxy).await,
                Role::Reader => reader::serve(context, handover_file).await,
            };
            last_lines::write(role, &commands, &log_losses).await;
            outcome
        });

        let mut is_accepting = true;
        loop {
            let is_stopping = *commands.stopping.borrow();
            tokio::select! {
                outcome = &mut serve => return outcome,
                command = from_master.receive_known(), if !is_stopping => {
                    // If the master has gone, the worker stops. `is_stopping` then disables this branch,
                    // which would otherwise find the closed socket ready on every pass of the loop.
                    apply_command(command.unwrap_or(Command::Stop), &commands, conf);
                }
                never = &mut report_log_losses => match never {},
                () = next_signal_to_end(&mut signals) => to_master.send(Status::Signalled),
                // This channel closes when the last guard has been dropped.
                None = accept_guards.recv(), if is_accepting => {
                    is_accepting = false;
                    to_master.send(Status::StoppedAccepting);
                }
            }
        }
    }
}

/// Records `command` in `state`, where the code of the worker's role acts on it.
fn apply_command(command: Command, state: &CommandState, conf: &Conf) {
    match command {
        Command::SetWorkerList(list) => {
            state.worker_list.send_replace(list);
        }
        Command::ReopenLogs => {
            logs::forget_files_opened_as_root();
            logger::reopen(&conf.processes.error_log);
            state.logs_rotated.notify_one();
        }
        Command::FinalFlushOnExit => state.is_last_reader.set(true),
        Command::Drain => {
            state.draining.send_replace(true);
        }
        Command::Stop => {
            state.stopping.send_replace(true);
            state.draining.send_replace(true);
        }
    }
}

/// Waits for a signal that asks the process to end. The worker only reports such a signal to the master,
/// which decides the order in which the workers exit.
///
/// The other signals are for the master, and are ignored. They reach a worker when someone signals by name,
/// as with `pkill -HUP shmeter`.
async fn next_signal_to_end(signals: &mut Signals) {
    loop {
        match signals.next().await {
            Signal::Quit | Signal::Stop => return,
            Signal::Reload | Signal::ReopenLogs | Signal::Upgrade => {}
        }
    }
}
