use proptest::prelude::*;

use super::*;

const TITLES: &str = "time,namespace,workload,replicas\n";
const NINE: i64 = 1_767_603_600_000;

fn counts(text: &str) -> Vec<(i64, String, u32)> {
    let rows = parse("f", text).unwrap().rows.into_iter();
    rows.map(|row| ((row.at.0 - NINE) / 60_000, row.workload.to_string(), row.replicas)).collect()
}

#[test]
fn the_forms_that_people_save_give_the_same_rows() {
    let prometheus = r#"{"status": "success", "data": {"resultType": "matrix", "result": [
        {"metric": {"namespace": "monitoring", "exported_namespace": "a", "deployment": "web"},
         "values": [[1767603600, "4"], [1767605400.0, "6"]]}]}}"#;
    for text in [
        &format!("{TITLES}2026-01-05T09:00:00Z,a,web,4\n2026-01-05T09:30:00Z,a,web,6\n"),
        &format!("{TITLES}2026-01-05T10:30:00+01:00,a,web,6\n\n,,,\n{TITLES}1767603600,a,web,4,"),
        "sep=;\nReplicas;Time;Workload;Namespace;Note\n4,0;2026-01-05 9:00;web;a\n6;2026/01/05 09:30:00;web;a;x",
        "# a week\n\"time\"\t namespace \tworkload\treplicas\n2026-01-05 09:00:00\ta\t\"web\"\t4.0\n2026-01-05 09:30\ta\tweb\t 6",
        "time,namespace,deployment,replicas\n1767603600000,a,web,4\n2026-01-05 10:30:00 +0100,a,web,6",
        prometheus,
    ] {
        assert_eq!(counts(text), [(0, "a/web".into(), 4), (30, "a/web".into(), 6)], "{text}");
    }
}

#[test]
fn a_bad_row_is_named_with_its_cause() {
    for (row, cause) in [
        ("01/05/2026 09:30,a,web,6", "is unclear"),
        ("01/05/26 09:30,a,web,6", "is unclear"),
        ("46027.4,a,web,6", "is unclear"),
        ("1.77E+09,a,web,6", "is unclear"),
        ("2026-01-05T09:30:00[Europe/Paris],a,web,6", "is unclear"),
        ("2026-01-05T09:30:00Z,a,web,-1", "not a whole number"),
        ("2026-01-05T09:30:00Z,a,web,1.000", "not a whole number"),
        ("2026-01-05T09:30:00Z,a,web,1,000", "5 cells"),
        ("2026-01-05T09:30:00Z,a,web", "no replicas"),
        ("2026-01-05T09:00:00Z,a,web,5", "disagrees with f, line 2"),
        ("2062-01-05T09:00:00Z,a,web,5", "more than a year"),
    ] {
        let error = parse("f", &format!("{TITLES}2026-01-05T09:00:00Z,a,web,4\n\n{row}\n"));
        let error = error.unwrap_err();
        assert!(error.starts_with("f, line 4: ") && error.contains(cause), "{error}");
    }
}

/// Each series is a Deployment's name, and a digit or a gap for each minute.
fn matrix(all: &[(&str, &str)]) -> String {
    let series = all.iter().map(|(name, counts)| {
        let minutes = (NINE / 1000..).step_by(60).zip(counts.chars()).filter(|(_, n)| *n != ' ');
        let values: Vec<_> = minutes.collect();
        serde_json::json!({"metric": {"namespace": "a", "deployment": name}, "values": values})
    });
    serde_json::json!({"data": {"result": series.collect::<Vec<_>>()}}).to_string()
}

fn changes(all: &[(&str, &str)]) -> Vec<(i64, u32)> {
    let of_web = counts(&matrix(all)).into_iter().filter(|(_, name, _)| name == "a/web");
    of_web.map(|(minute, _, replicas)| (minute, replicas)).collect()
}

#[test]
fn a_deployment_has_no_replicas_while_only_others_are_sampled() {
    let rows = changes(&[("other", "1111111"), ("web", " 22 3  ")]);
    assert_eq!(rows, [(0, 0), (1, 2), (3, 0), (4, 3), (5, 0), (6, 0)]);
}

#[test]
fn replicas_hold_while_prometheus_is_down() {
    assert_eq!(changes(&[("other", "111  11"), ("web", "222  22")]), [(0, 2), (6, 2)]);
}

#[test]
fn copies_of_a_series_are_merged_unless_they_mostly_disagree() {
    assert_eq!(changes(&[("web", "22333"), ("web", " 22333")]), [(0, 2), (2, 3), (5, 3)]);
    let error = parse("f", &matrix(&[("web", "2222"), ("web", "7777")])).unwrap_err();
    assert!(error.starts_with("f, series 2: it mostly disagrees with f, series 1"), "{error}");
}

#[test]
fn a_column_that_is_not_read_is_named() {
    let text = "time,workload,replicas,revison,\n1767603600,web,1,1\n1767603660,web,1,2";
    assert_eq!(parse("f", text).unwrap().notes, [r#"The history's column "revison" is not read."#]);
}

proptest! {
    #![proptest_config(seeded::config())]

    #[test]
    fn any_text_gives_rows_or_names_the_file(
        text in r#"(time,workload,replicas\n|17676036[0-9]{2}|2026-01-05|,|;|"|\n|web|-?[0-9]|\{|é){0,24}"#
    ) {
        match parse("f", &text) {
            Ok(History { rows, .. }) => prop_assert!(rows.is_sorted_by_key(|row| row.at) && rows.len() > 1),
            Err(error) => prop_assert!(error.starts_with('f')),
        }
    }
}
