use std::collections::BTreeMap;
use std::io::Write;
use std::process::Stdio;

/// A scrape that has been checked: no series is there twice, and every histogram agrees with itself.
pub struct Scrape {
    pub text: String,
    pub samples: BTreeMap<String, f64>,
}

impl Scrape {
    pub fn parse(text: &str) -> Scrape {
        assert!(text.is_empty() || text.ends_with('\n'));
        let mut samples = BTreeMap::new();
        // The last bucket line's value, and whether it was `+Inf`.
        let (mut family, mut bucket): (&str, Option<(f64, bool)>) = ("", None);
        let mut kind = "";
        for line in text.lines().filter(|line| !line.starts_with("# HELP ")) {
            if let Some(typed) = line.strip_prefix("# TYPE ") {
                (family, kind) = typed.split_once(' ').unwrap();
                continue;
            }
            let (series, value) = line.rsplit_once(' ').unwrap();
            let value: f64 = value.parse().unwrap();
            assert!(samples.insert(series.to_owned(), value).is_none(), "{series} is there twice");
            match series.split('{').next().unwrap().strip_prefix(family).expect("a sample follows its TYPE") {
                "_bucket" => {
                    assert!(bucket.is_none_or(|(below, last)| below <= value && !last), "{line}");
                    bucket = Some((value, series.ends_with("le=\"+Inf\"}")));
                }
                "_count" if kind == "summary" => {}
                "_count" => assert_eq!(bucket.take(), Some((value, true)), "{line}"),
                suffix => assert!(matches!(suffix, "" | "_sum"), "{line}"),
            }
        }
        Scrape { text: text.into(), samples }
    }

    /// The series that start with `start`.
    pub fn all(&self, start: &str) -> Vec<(&str, f64)> {
        let from = self.samples.range(start.to_owned()..).take_while(|(series, _)| series.starts_with(start));
        from.map(|(series, value)| (series.as_str(), *value)).collect()
    }

    pub fn sum(&self, start: &str) -> f64 {
        self.all(start).iter().map(|(_, value)| value).sum()
    }

    #[track_caller]
    pub fn get(&self, series: &str) -> f64 {
        let name = series.split('{').next().unwrap();
        *self.samples.get(series).unwrap_or_else(|| panic!("{series} is not among {:?}", self.all(name)))
    }

    #[track_caller]
    pub fn assert_promtool_accepts(&self) {
        let mut promtool = super::tool("promtool", "prometheus");
        let mut promtool =
            promtool.args(["check", "metrics"]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        promtool.stdin.take().unwrap().write_all(self.text.as_bytes()).unwrap();
        let output = promtool.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
