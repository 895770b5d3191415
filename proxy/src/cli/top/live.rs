//! The loop that keeps the screen up to date.
//!
//! Keys and samples each come from a thread of their own, so a reader that hangs cannot keep anyone from
//! quitting.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::thread;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{self, Sender};

use super::screen::Screen;
use super::view::{self, Line, Look, Order};
use super::{Sample, Samples};
use crate::Failure;
use crate::cli::api::Api;

const ESCAPE: u8 = 0x1b;
const CONTROL_C: u8 = 0x03;
const ORDERS: [(u8, &str, Order); 4] = [
    (b'r', "rate", Order::Rate),
    (b'e', "errors", Order::Errors),
    (b'l', "latency", Order::Latency),
    (b'n', "name", Order::Name),
];

enum Event {
    Sampled(Box<Sample>),
    Unanswered(Failure),
    Sort(Order),
    Resized,
    Quit,
}

pub(super) fn run(
    api: Api,
    mut samples: Samples,
    interval: Duration,
    mut order: Order,
) -> Result<(), Failure> {
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let (sender, mut events) = mpsc::channel(1);
        // Before the terminal is changed, so that none of these can leave it so.
        forward_signals(&sender)?;
        let mut screen =
            Screen::enter().map_err(|error| format!("cannot use the terminal; try --once: {error}"))?;
        forward_keys(sender.clone())?;
        forward_samples(sender, api, interval)?;
        let mut failure = None;
        loop {
            screen.draw(|width, height| frame(&samples, failure.as_ref(), order, width, height))?;
            match events.recv().await {
                Some(Event::Sampled(sample)) => match failure.take() {
                    // What answers now may be another instance, with another zone.
                    Some(_) => samples = Samples { before: None, now: *sample },
                    None => samples.push(*sample),
                },
                // Old rates must not pass for live ones.
                Some(Event::Unanswered(cause)) => (failure, samples.before) = (Some(cause), None),
                Some(Event::Sort(chosen)) => order = chosen,
                Some(Event::Resized) => {}
                Some(Event::Quit) | None => return Ok(()),
            }
        }
    })
}

fn frame(
    samples: &Samples,
    failure: Option<&Failure>,
    order: Order,
    width: usize,
    height: usize,
) -> Vec<Line> {
    let keys = ORDERS.map(|(key, name, own)| {
        if own == order {
            format!("[{} {name}]", char::from(key))
        } else {
            format!("{} {name}", char::from(key))
        }
    });
    let last = match failure {
        Some(cause) => Line::new(Look::Alarm, &format!("Trying again: {cause}")),
        None => Line::new(Look::Faint, &format!("q quit   sort: {}", keys.join("  "))),
    };
    let room = height.saturating_sub(1);
    let mut lines = view::lines(samples, order, width, room);
    lines.resize_with(room, || Line::new(Look::Plain, ""));
    lines.push(last);
    lines
}

fn forward_signals(events: &Sender<Event>) -> io::Result<()> {
    use SignalKind as Kind;
    for kind in [Kind::window_change(), Kind::interrupt(), Kind::terminate(), Kind::quit(), Kind::hangup()] {
        let (mut signals, events) = (signal(kind)?, events.clone());
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                let event = if kind == Kind::window_change() { Event::Resized } else { Event::Quit };
                let _ = events.send(event).await;
            }
        });
    }
    Ok(())
}

fn forward_keys(events: Sender<Event>) -> io::Result<()> {
    let mut keyboard: Box<dyn Read + Send> =
        if io::stdin().is_terminal() { Box::new(io::stdin()) } else { Box::new(File::open("/dev/tty")?) };
    let forward = move || {
        let mut typed = [0; 256];
        while let Ok(length @ 1..) = keyboard.read(&mut typed) {
            for event in meaning(&typed[..length]) {
                let _ = events.blocking_send(event);
            }
        }
        let _ = events.blocking_send(Event::Quit);
    };
    thread::Builder::new().spawn(forward).map(drop)
}

/// A key such as an arrow sends an escape too, but with more after it.
fn meaning(typed: &[u8]) -> Vec<Event> {
    let keys = typed.iter().take_while(|&&key| key != ESCAPE);
    let events = keys.filter_map(|&key| match key.to_ascii_lowercase() {
        b'q' | CONTROL_C => Some(Event::Quit),
        key => ORDERS.iter().find(|(own, ..)| *own == key).map(|&(.., order)| Event::Sort(order)),
    });
    events.chain(matches!(typed, [.., ESCAPE | CONTROL_C | b'q']).then_some(Event::Quit)).collect()
}

fn forward_samples(events: Sender<Event>, api: Api, interval: Duration) -> io::Result<()> {
    let forward = move || {
        while !events.is_closed() {
            thread::sleep(interval);
            let event =
                Sample::take(&api).map_or_else(Event::Unanswered, |sample| Event::Sampled(sample.into()));
            let _ = events.blocking_send(event);
        }
    };
    thread::Builder::new().spawn(forward).map(drop)
}
