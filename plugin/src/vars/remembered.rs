//! The values that a request's maps had when a `rewrite`, an `if` or a `set` first read them.
//!
//! nginx evaluates a map once for each request, and confs rely on that: a map of `$uri` that an `if` has
//! tested keeps its value after a `rewrite`. Only those directives make a request remember a value, so other
//! requests allocate nothing for their maps.

use std::sync::Arc;

use parking_lot::Mutex;

use super::variable::Text;
use crate::request::RequestInfo;

/// The maps' values that one request remembers. This is kept in the request's state.
#[derive(Clone, Default)]
pub struct RememberedMaps {
    /// Whether a map that is evaluated now is remembered.
    is_recording: bool,
    /// Maps are read through a shared reference to the request, though only ever by the request's own task.
    entries: Arc<Mutex<Vec<Entry>>>,
}

struct Entry {
    /// The map's address, which is fixed for as long as the conf is loaded.
    map: usize,
    value: Box<[u8]>,
}

impl RememberedMaps {
    /// Chooses whether a map that is evaluated from now on keeps its value for the rest of the request.
    pub fn set_recording(info: &mut RequestInfo, is_recording: bool) {
        info.state_mut().get_or_insert_default::<RememberedMaps>().is_recording = is_recording;
    }

    /// Appends the remembered value of the map at the address `map`, or else lets `look_up` append the value.
    pub(super) fn append(&self, map: usize, output: &mut Text, look_up: impl FnOnce(&mut Text)) {
        if let Some(entry) = self.entries.lock().iter().find(|entry| entry.map == map) {
            return output.extend_from_slice(&entry.value);
        }
        // The lock has been released, because the lookup may read other maps.
        let start = output.len();
        look_up(output);
        if self.is_recording {
            self.entries.lock().push(Entry { map, value: output[start..].into() });
        }
    }
}
