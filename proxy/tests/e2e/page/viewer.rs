//! What the tests do with a page, in whichever browser shows it.

use std::time::Duration;

use serde_json::Value;
use shmeter_test_kit::wait_until;

/// An extra pause between readings of the page, each of which costs the browser some work.
const READ_INTERVAL: Duration = Duration::from_millis(50);

/// A browser that has a page open.
pub trait Viewer {
    /// Runs `script` in the page, as the body of a JavaScript function, and returns its result.
    fn run_script(&self, script: &str) -> Value;

    /// Clicks the first element that matches a CSS selector, which must be visible.
    ///
    /// A script finds and clicks the element in one step. WebDriver's own click takes two commands,
    /// and the page could redraw the element between them.
    #[track_caller]
    fn click(&self, selector: &str) {
        let was_visible = self.run_script(&format!(
            "const element = document.querySelector({selector:?});
            const isVisible = element.checkVisibility();
            element.click();
            return isVisible"
        ));
        assert_eq!(was_visible, true, "{selector} is hidden");
    }

    /// Waits until the JavaScript `expression` is true.
    #[track_caller]
    fn wait_until_true(&self, expression: &str) {
        wait_until(expression, || {
            let is_true = self.run_script(&format!("return Boolean({expression})")) == true;
            if !is_true {
                std::thread::sleep(READ_INTERVAL);
            }
            is_true
        });
    }

    /// Waits until the visible text of `selector` contains `part`.
    #[track_caller]
    fn wait_for_text(&self, selector: &str, part: &str) {
        self.wait_until_text(selector, |text| text.contains(part));
    }

    /// Waits until the visible text of `selector` meets `condition`. Each new text is printed, so
    /// that a failed test shows what the page said.
    #[track_caller]
    fn wait_until_text(&self, selector: &str, mut condition: impl FnMut(&str) -> bool) {
        let mut latest_text = String::new();
        wait_until(&format!("{selector} reads as expected"), || {
            let text = self.visible_text(selector);
            if text != latest_text {
                println!("{selector} reads {text:?}");
                latest_text = text;
            }
            let is_met = condition(&latest_text);
            if !is_met {
                std::thread::sleep(READ_INTERVAL);
            }
            is_met
        });
    }

    /// Returns the text of all visible elements that match `selector`, with one space between words.
    fn visible_text(&self, selector: &str) -> String {
        let text = self.run_script(&format!(
            "const elements = [...document.querySelectorAll({selector:?})];
            const visible = elements.filter(element => element.checkVisibility());
            return visible.map(element => element.innerText ?? element.textContent).join(' ')"
        ));
        text.as_str().unwrap().split_whitespace().collect::<Vec<&str>>().join(" ")
    }
}
