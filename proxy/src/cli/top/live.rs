//! The event loop that keeps the live screen of `shmeter top` up to date.
//!
//! A *sample* is the running totals of a shmeter instance at one time, fetched from its HTTP API. Key
//! presses, signals and new samples all arrive as [`Event`]s on one channel, and the screen is redrawn after
//! each. The keyboard and the API are each read on a thread of their own, so a server that hangs cannot keep
//! the user from quitting.

use std::io::{self, Read};
use std::thread;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{self, Sender};

use super::keys::{self, KeyAction};
use super::samples::{Sample, Samples};
use super::screen::Screen;
use super::sort::SortOrder;
use super::view::{self, Line, LineStyle, Size};
use crate::cli::api_client::{ApiClient, ApiClientError};
use crate::cli::error::CommandError;

/// Something that the event loop reacts to.
enum Event {
    /// A new sample has been fetched.
    Sampled(Box<Sample>),
    /// Fetching a sample has failed. The next attempt follows after the usual interval.
    SampleFailed(ApiClientError),
    /// The user has chosen a sort order.
    Sort(SortOrder),
    /// The terminal's size has changed.
    Resized,
    /// The user has asked to quit, a signal has asked the process to end, or the terminal has closed.
    Quit,
}

/// What the screen is drawn from.
struct LiveState {
    samples: Samples,
    order: SortOrder,
    /// Why the latest attempt to fetch a sample failed, if it did.
    sample_error: Option<ApiClientError>,
}

/// Shows the live screen until the user quits, fetching a new sample from `api` after every `interval`.
pub(super) fn run(
    api: ApiClient,
    samples: Samples,
    interval: Duration,
    order: SortOrder,
) -> Result<(), CommandError> {
    // Tokio is needed only to receive signals.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let state = LiveState { samples, order, sample_error: None };
    runtime.block_on(event_loop(state, api, interval))
}

async fn event_loop(mut state: LiveState, api: ApiClient, interval: Duration) -> Result<(), CommandError> {
    let (sender, mut events) = mpsc::channel(1);
    // Signals are caught before the terminal is changed, so that none can leave it in raw mode.
    forward_signals(&sender)?;
    let mut screen = Screen::enter().map_err(CommandError::Terminal)?;

    let keyboard = keys::open_keyboard()?;
    let key_sender = sender.clone();
    thread::Builder::new().spawn(move || forward_keys(keyboard, &key_sender))?;
    thread::Builder::new().spawn(move || forward_samples(&api, interval, &sender))?;

    loop {
        let size = screen.size();
        screen.draw(&state.frame(size), size)?;
        match events.recv().await {
            Some(Event::Sampled(sample)) => state.record_sample(*sample),
            Some(Event::SampleFailed(error)) => state.record_error(error),
            Some(Event::Sort(order)) => state.order = order,
            Some(Event::Resized) => {}
            Some(Event::Quit) | None => return Ok(()),
        }
    }
}

impl LiveState {
    fn record_sample(&mut self, sample: Sample) {
        if self.sample_error.is_some() {
            // After an outage another instance may be answering, whose totals are unrelated to the old ones.
            self.samples = Samples::new(sample);
            self.sample_error = None;
        } else {
            self.samples.push(sample);
        }
    }

    fn record_error(&mut self, error: ApiClientError) {
        self.sample_error = Some(error);
        // The rates are taken off the screen, so that old rates cannot be mistaken for live ones.
        self.samples.forget_previous();
    }

    /// Returns the lines of the whole screen. The bottom line shows the current error, or else which keys the
    /// user can press.
    fn frame(&self, size: Size) -> Vec<Line> {
        // The report gets every line but the bottom one.
        let report_size = Size { height: size.height.saturating_sub(1), ..size };
        let mut lines = view::lines(&self.samples, self.order, report_size);
        lines.resize_with(report_size.height, Line::blank);
        lines.push(match &self.sample_error {
            Some(error) => Line::new(LineStyle::Alert, &format!("Trying again: {error}")),
            None => Line::new(LineStyle::Dim, &keys::help_line(self.order)),
        });
        lines
    }
}

// The functions below ignore a failure to send an event. Sending fails only after the event loop has ended,
// when the process is about to exit.

/// Starts tasks that turn a change of window size into [`Event::Resized`], and the signals that end a
/// process into [`Event::Quit`].
fn forward_signals(events: &Sender<Event>) -> io::Result<()> {
    forward_signal(SignalKind::window_change(), || Event::Resized, events.clone())?;
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::quit(), SignalKind::hangup()] {
        forward_signal(kind, || Event::Quit, events.clone())?;
    }
    Ok(())
}

fn forward_signal(kind: SignalKind, make_event: fn() -> Event, events: Sender<Event>) -> io::Result<()> {
    let mut signals = signal(kind)?;
    tokio::spawn(async move {
        while signals.recv().await.is_some() {
            let _ = events.send(make_event()).await;
        }
    });
    Ok(())
}

/// Sends an event for each key press, and [`Event::Quit`] when the keyboard can no longer be read.
fn forward_keys(mut keyboard: impl Read, events: &Sender<Event>) {
    let mut buffer = [0; 256];
    while let Ok(length) = keyboard.read(&mut buffer)
        && length > 0
    {
        for action in keys::parse(&buffer[..length]) {
            let event = match action {
                KeyAction::Sort(order) => Event::Sort(order),
                KeyAction::Quit => Event::Quit,
            };
            let _ = events.blocking_send(event);
        }
    }
    let _ = events.blocking_send(Event::Quit);
}

/// Fetches a sample after every `interval`, until the event loop ends.
fn forward_samples(api: &ApiClient, interval: Duration, events: &Sender<Event>) {
    while !events.is_closed() {
        thread::sleep(interval);
        let event = match Sample::fetch(api) {
            Ok(sample) => Event::Sampled(Box::new(sample)),
            Err(error) => Event::SampleFailed(error),
        };
        let _ = events.blocking_send(event);
    }
}
