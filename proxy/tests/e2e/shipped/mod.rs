//! Tests of the files that come with the program: example confs, the files for monitoring, and the manual.

mod confs;
mod contributing;
mod demo;
mod exporter_confs;
mod links;
mod monitoring;
mod recipes;
mod reference;
mod repository;
mod running;
mod training;

use repository::{RepoFile, first_captures, markdown_pages, read_repo_file, repo_files, repo_path};
use running::start_demo;
