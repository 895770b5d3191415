//! A reverse proxy that reads an nginx-style conf, and keeps its metrics in shared memory.
//!
//! [`main`] is the `shmeter` program: a master process, the workers that it supervises, and the commands.
//! [`Program`] is the same program around a Pingora proxy of your own.
//!
//! This crate also re-exports the plugin of the `shmeter-pingora` crate. If you only want metrics in a
//! Pingora server of your own, depend on that crate instead, which leaves out the reverse proxy and the
//! commands.

#![forbid(unsafe_code)]

// The modules are layers, and each may use only those that come before it in this list:
//
//     json         picking values out of JSON as it streams
//     logs         writing logs without waiting for them
//     net          connections, TLS and HTTP/2
//     http         the request pipeline
//     upstream     balancing, and talking to upstream servers
//     modules      the features of the `http` block
//     config       loading a conf
//     supervisor   the master and its workers
//     cli          the command line
//     program      the public entry points
mod cli;
mod config;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod http;
mod json;
mod logs;
mod modules;
mod net;
mod program;
mod supervisor;
mod upstream;

pub use shmeter_pingora::{ConfError, ConnectionState, Embedded, Metered, MeteredCtx, Plugin, RequestInfo};

pub use self::config::Conf;
pub use self::program::{Program, main};

/// The former name of [`RequestInfo`].
#[deprecated(note = "renamed to `RequestInfo`")]
pub type Trace = RequestInfo;
