//! One poll of the usage ledger, over all its pages.

use serde_json::Value;

pub type Failure = Box<dyn std::error::Error>;

/// What a poll found. Store the tenants and the cursor together, or the cursor last.
pub struct Polled {
    /// The UTC day of the flows.
    pub day: String,
    /// For the next poll.
    pub cursor: String,
    /// Each replaces what is known of that tenant on that day. None is a difference to add.
    pub tenants: Vec<Value>,
    /// The host that has flushed least far, and how far in Unix milliseconds. Once that is past the end
    /// of `day`, its flows are final.
    pub slowest: Option<(String, i64)>,
}

/// `day` is today if it is empty, and `cursor` is empty the first time.
pub fn poll(reader: &str, day: &str, cursor: &str, page_size: u32) -> Result<Polled, Failure> {
    let get = |day: &str, after: &str| -> Result<Value, Failure> {
        let size = page_size.to_string();
        let query = [("day", day), ("changed_since", cursor), ("after", after), ("page_size", &size)];
        let request = ureq::get(format!("{reader}/api/v1/usage")).query_pairs(query).config().proxy(None);
        Ok(serde_json::from_reader(request.build().call()?.into_body().into_reader())?)
    };
    let text = |value: &Value| value.as_str().map(String::from).ok_or("the answer is not a page of usage");

    // Only the first page's cursor is kept: a later one would skip what changed behind the pages.
    let mut page = get(day, "")?;
    let instances = page["instances"].as_array().into_iter().flatten();
    let hosts =
        instances.filter_map(|host| Some((text(&host["name"]).ok()?, host["flushed_through"].as_i64()?)));
    let mut polled = Polled {
        day: text(&page["day"])?,
        cursor: text(&page["cursor"])?,
        tenants: Vec::new(),
        slowest: hosts.min_by_key(|&(_, flushed_through)| flushed_through),
    };
    loop {
        polled.tenants.extend(page["tenants"].as_array().into_iter().flatten().cloned());
        match polled.tenants.last() {
            // Naming the day keeps a poll that runs over midnight in one day.
            Some(last) if page["more"] == true => page = get(&polled.day, &text(&last["tenant"])?)?,
            _ => return Ok(polled),
        }
    }
}
