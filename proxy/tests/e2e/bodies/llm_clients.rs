//! The providers' own Python clients, each talking through the proxy to a mock of its API.

use serde_json::{Map, Value};
use shmeter_test_kit::stdout_of;

use super::*;

#[test]
fn the_ledger_has_the_tokens_that_the_openai_and_anthropic_clients_report() {
    avoid_midnight();
    let sandbox = Sandbox::new();
    let top = "
        usage {
            tenant $http_x_tenant;
            flow input  { value $llm_input_tokens; }
            flow cached { value $llm_cached_tokens; }
            flow output { value $llm_output_tokens; }
            flow total  { value $llm_total_tokens; }
        }";
    let _instance = sandbox.start(TestConf { top, server: LLM_SERVER, ..DEFAULT_CONF });

    // The script uses a tenant of its own for each call, and prints the tokens of each.
    let printed = stdout_of(&mut sandbox.python_with_requirements("llm_clients.py"));
    let reported: Map<String, Value> = serde_json::from_str(&printed).unwrap();
    assert_eq!(reported.len(), 8);
    sandbox.wait_for_in_flight(0);
    for (tenant, tokens) in reported {
        assert_eq!(sandbox.api(&format!("usage/{tenant}"))["flows"], tokens, "{tenant}");
    }
    assert_eq!(sandbox.scrape().sum("shmeter_metric_errors_total"), 0.0);
}
