//! Replays recorded calls on a store, and prints the first wrong answer.
//!
//! `cargo run --example replay -- URL FILE...`, where `URL` is `memory` or a Redis URL. The format is
//! in docs/store.md. Each scenario leaves its keys in Redis, in a namespace that starts with `replay-`.

mod calls;
mod json;

use std::error::Error;
use std::process::ExitCode;

use serde_json::Value;
use shmeter::store::{self, Uuid};

use self::calls::Scenario;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match &args[..] {
        [url, files @ ..] if !files.is_empty() => files.iter().try_for_each(|file| replay(url, file)),
        _ => Err("usage: replay URL FILE...".into()),
    };
    outcome.inspect_err(|failure| println!("{failure}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn replay(url: &str, file: &str) -> Result<()> {
    let text = std::fs::read_to_string(file).map_err(|error| format!("{file}: {error}"))?;
    let fresh = || store::open(url, &format!("replay-{}", Uuid::now_v7())).map(Scenario::new);
    let (mut scenario, mut name, mut answers) = (fresh()?, Value::Null, 0);
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        let mut step = || -> Result<()> {
            let call: Value = serde_json::from_str(line)?;
            if call["op"] == "reset" {
                (scenario, name) = (fresh()?, call["name"].clone());
                return Ok(());
            }
            let (answer, expected) = (scenario.answer(&call)?, calls::expected(&call)?);
            if !json::same_bits(&answer, &expected) {
                return Err(format!(
                    "a wrong answer in {name}\n    call: {line}\nexpected: {expected}\n     got: {answer}"
                )
                .into());
            }
            answers += 1;
            Ok(())
        };
        step().map_err(|failure| format!("{file}:{number}: {failure}"))?;
    }
    println!("{file}: {answers} answers are right");
    Ok(())
}
