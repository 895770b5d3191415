//! What the tests share, beyond [`LuaNginx`].

use std::path::{Path, PathBuf};

use shmeter_test_kit::{LuaConf, LuaNginx, ParsedScrape, wait_for};

pub const ERRORS: &str = "nginx_metric_errors_total";

/// Returns Lua that sets the global `prometheus` as [`LuaConf::DEFAULT`] does, and then runs `declarations`.
pub fn init_and(declarations: &str) -> String {
    format!("{}\n{declarations}", LuaConf::DEFAULT.init_worker)
}

/// Starts an nginx with one worker, which runs `declarations` as it starts.
pub fn start_with(declarations: &str) -> LuaNginx {
    LuaNginx::start(LuaConf { init_worker: &init_and(declarations), ..LuaConf::DEFAULT })
}

/// Lets the Lua code of `nginx` require the module `name` from `tests/lua/`.
pub fn install_lua_module(nginx: &LuaNginx, name: &str) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/lua/{name}.lua"));
    std::fs::write(nginx.path(&format!("lib/{name}.lua")), std::fs::read(source).unwrap()).unwrap();
}

/// Returns the lines of the scrape's samples whose names start with `prefix`, in their order in the scrape.
pub fn lines<'a>(scrape: &'a ParsedScrape, prefix: &str) -> Vec<&'a str> {
    scrape.text.lines().filter(|line| line.starts_with(prefix)).collect()
}

/// Scrapes until `is_done` accepts the scrape, and returns that scrape.
#[track_caller]
pub fn scrape_until(
    nginx: &LuaNginx,
    description: &str,
    is_done: impl Fn(&ParsedScrape) -> bool,
) -> ParsedScrape {
    wait_for(description, || Some(nginx.scrape()).filter(&is_done))
}

/// The zones that an nginx has put at their default paths, outside its folder. They are removed on drop.
pub struct DefaultZones<'a>(pub &'a LuaNginx);

impl DefaultZones<'_> {
    /// Returns the paths that nginx has logged, without repeats.
    pub fn paths(&self) -> Vec<PathBuf> {
        let log = self.0.log();
        let logged = log.split("the metrics are in the zone ").skip(1);
        let mut paths: Vec<PathBuf> =
            logged.filter_map(|rest| Some(rest.split_once(", of ")?.0.into())).collect();
        paths.sort();
        paths.dedup();
        paths
    }
}

impl Drop for DefaultZones<'_> {
    fn drop(&mut self) {
        for path in self.paths() {
            let _ = std::fs::remove_file(path);
        }
    }
}
