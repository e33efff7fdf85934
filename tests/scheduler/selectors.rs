//! CEL selectors, those that no API server would accept included.

use serde_json::json;
use testbed::devices::{self, DRIVER, from_template, selectors, wanting};

use crate::claims::{A, cluster, pod, refusal};

/// Whether one device meets the selector, or why that cannot be said.
fn verdict(selector: &str) -> Result<bool, String> {
    let selector = selector.replace("OWN", &format!("device.attributes['{DRIVER}']"));
    let selector = selector.replace("MEMORY", &format!("device.capacity['{DRIVER}'].memory"));
    let attributes = json!({
        "model": {"string": "A100-SXM"},
        "index": {"int": 3},
        "version": {"version": "1.10.0"},
        "other.example.com/ecc": {"bool": true},
    });
    let device =
        json!({"name": "x", "attributes": attributes, "capacity": {"memory": {"value": "40Gi"}}});
    let cluster = cluster([
        devices::slice("a", "a", json!([device])),
        devices::template("t", wanting(json!({"selectors": selectors(&selector)}))),
        pod("it", from_template("t")),
    ]);
    match refusal(&cluster, A) {
        cause if cause.contains("has a selector that") => Err(cause),
        cause => Ok(cause.is_empty()),
    }
}

#[test]
fn selectors_see_a_device_as_kubernetes_shows_it() {
    let nested = format!("{}true{}", "bool(".repeat(22), ")".repeat(22));
    let long = vec!["OWN.model.lowerAscii() == 'none'"; 100].join(" || ");
    for (selector, want) in [
        (&*nested, true),
        (&*long, false),
        ("device.driver == 'gpu.example.com'", true),
        ("OWN.model.lowerAscii().matches('^a100') && OWN.index < 4", true),
        ("device.attributes['other.example.com'].ecc", true),
        ("has(device.attributes['unknown.example.com'].ecc)", false),
        ("'unknown.example.com' in device.attributes", false),
        ("has(OWN.model) && 'index' in OWN && size(OWN) == 3", true),
        ("OWN.?absent.orValue(7) == 7 && OWN.?index.orValue(7) == 3", true),
        ("OWN.absent == 1 || true", true),
        ("MEMORY.compareTo(quantity('40Gi')) == 0 && MEMORY == quantity('40960Mi')", true),
        ("MEMORY.isGreaterThan(quantity('43G'))", false),
        ("MEMORY.sub(quantity('39Gi')).add(1).asInteger() == 1073741825", true),
        ("OWN.version.isGreaterThan(semver('1.9.0')) && OWN.version.minor() == 10", true),
        ("OWN.version.isLessThan(semver('1.10.0-rc.1'))", false),
        ("cel.bind(own, OWN, own.index in [1, 3] && own.model != 'T4')", true),
        ("OWN.map(name, name) == ['index', 'model', 'version']", true),
        ("device.attributes.exists(d, device.attributes[d].exists(n, n == 'ecc'))", true),
    ] {
        assert_eq!(verdict(selector), Ok(want), "{selector}");
    }
}

#[test]
fn a_selector_that_fails_or_could_run_away_names_the_cause() {
    let grown = (0..8).fold("size(a) > 0".to_owned(), |inner, _| {
        format!("cel.bind(a, a + a + a + a + a + a + a + a, {inner})")
    });
    let looped = (0..8)
        .fold("true".to_owned(), |inner, _| format!("[1, 2, 3, 4, 5, 6, 7, 8, 9].all(x, {inner})"));
    for (selector, want) in [
        ("OWN.absent == 1".into(), "no such key: absent"),
        ("OWN.index".into(), "not true or false"),
        ("quantity('lots') == MEMORY".into(), "not a Kubernetes quantity"),
        ("1 / (OWN.index - 3) == 1".into(), "no result"),
        ("url('x') == 1 || true".into(), "calls url"),
        ("{'a': 1, 'b': 2}.map(k, k)[0] == 'a'".into(), "map literal"),
        ("device.driver ==".into(), "not valid CEL"),
        (String::new(), "not valid CEL"),
        (format!("cel.bind(a, 'x', {grown})"), "too many steps"),
        (looped, "too many steps"),
        (format!("{}true{}", "(".repeat(5000), ")".repeat(5000)), "too deeply"),
        (format!("{}1{} == 1", "[".repeat(5000), "]".repeat(5000)), "too deeply"),
        (format!("1{} > 0", "+1".repeat(5000)), "too deeply"),
        (format!("device{}", ".a".repeat(5000)), "too deeply"),
        (format!("{}true", "true?true:".repeat(1000)), "too deeply"),
        (format!("'{}' == ''", "x".repeat(10 * 1024)), "longer than"),
    ] {
        let shown: String = selector.chars().take(60).collect();
        let said = verdict(&selector);
        assert!(said.as_ref().is_err_and(|cause| cause.contains(want)), "{shown}: {said:?}");
    }
}
