//! Tests of the `shmeter` command line: its options, and the commands that inspect an instance.

mod conf_check;
mod conf_limits;
mod conf_loading;
mod dump_and_verify;
mod escapes;
mod help;
mod nginx_flags;
mod status;
mod table;
mod terminal;
mod top;
