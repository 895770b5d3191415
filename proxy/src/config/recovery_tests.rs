//! Tests that loading a conf reports all of its mistakes at once, and none that it does not have.

use super::Conf;

/// A valid conf in which many directives depend on others. Each line has one directive, or a closing brace.
const CONF: &str = r#"reader_processes 2;
store {
url redis://127.0.0.1:1;
}
usage {
tenant $tier;
stock seats {
value 1;
}
}
metrics {
histogram latency {
label user $user;
value $request_time;
}
histogram latency {
label user $1;
value 1;
}
gauge open {
in_flight;
}
}
http {
map $uri $tier {
default free;
}
log_format short $tier;
upstream app {
server 127.0.0.1:1;
}
server {
listen 8001;
server_name example.com;
access_log /dev/null short;
location ~ ^/(?<user>\w+) {
proxy_pass http://app;
health_check;
}
}
server {
listen 8002;
server_name example.com;
add_header X-Tier $tier;
}
}"#;

/// Loads `conf`, and returns the line number of each mistake that is reported.
fn lines_with_mistakes(conf: &str) -> Vec<usize> {
    let Err(error) = Conf::from_bytes(conf.as_bytes()) else {
        return Vec::new();
    };
    let report = error.to_string();
    let headings = report.lines().filter_map(|line| line.strip_prefix("/conf/test.conf:"));
    headings.map(|heading| heading.split(':').next().unwrap().parse().unwrap()).collect()
}

/// Returns [`CONF`] with `spoil` applied to each of the lines that have these numbers.
fn spoiled_conf(line_numbers: &[usize], spoil: fn(&str) -> String) -> String {
    let mut lines: Vec<String> = CONF.lines().map(String::from).collect();
    for number in line_numbers {
        lines[number - 1] = spoil(&lines[number - 1]);
    }
    lines.join("\n")
}

/// Doubles the first letter of the directive's name.
fn misspell(line: &str) -> String {
    format!("{}{line}", &line[..1])
}

fn add_unset_variable(line: &str) -> String {
    let (directive, punctuation) = line.split_at(line.len() - 1);
    format!("{directive} ${{env:SHMETER_UNSET}} {punctuation}")
}

/// Returns the numbers of the lines of [`CONF`] that end in one of `endings`. The entry of the map is left out,
/// because any word is a valid key.
fn lines_ending_in(endings: &[char]) -> Vec<usize> {
    let numbered = (1..).zip(CONF.lines());
    let matching = numbered.filter(|(_, line)| line.ends_with(endings) && !line.starts_with("default"));
    matching.map(|(number, _)| number).collect()
}

#[test]
fn one_faulty_directive_causes_no_error_in_those_that_depend_on_it() {
    assert_eq!(lines_with_mistakes(CONF), [0; 0]);
    for spoil in [misspell, add_unset_variable] {
        for line in lines_ending_in(&[';', '{']) {
            let conf = spoiled_conf(&[line], spoil);
            assert_eq!(
                lines_with_mistakes(&conf),
                [line],
                "{}",
                Conf::from_bytes(conf.as_bytes()).err().unwrap()
            );
        }
    }
}

#[test]
fn any_set_of_misspelt_directives_is_reported_whole_and_in_order() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let mut lines = lines_ending_in(&[';']);
        lines.retain(|_| random.bool());
        let conf = spoiled_conf(&lines, misspell);
        assert_eq!(lines_with_mistakes(&conf), lines, "{conf}");
    }
}

#[test]
fn mistakes_of_different_kinds_are_reported_together() {
    let conf = "worker_processes none;
        include missing.conf;
        metrics { counter a { label 9 x; } }
        http { server { listen 99999;
        location ~ ( { } } }";
    assert_eq!(lines_with_mistakes(conf), [1, 2, 3, 4, 5]);
    let report = Conf::from_bytes(conf.as_bytes()).err().unwrap().to_string();
    assert!(report.ends_with("\nthe conf has 5 errors"), "{report}");
}

#[test]
fn a_missing_directive_is_reported_although_another_block_has_a_faulty_one() {
    let conf = "metrics { histogram a { value; }
        histogram b { } } http { }";
    assert_eq!(lines_with_mistakes(conf), [1, 2]);
}

#[test]
fn the_list_of_mistakes_is_cut_short_and_says_so() {
    let conf = "nonsense;\n".repeat(1000);
    assert_eq!(lines_with_mistakes(&conf).len(), 200);
    let report = Conf::from_bytes(conf.as_bytes()).err().unwrap().to_string();
    assert!(report.ends_with("\nthe conf may have more errors than these"), "{report}");
}
