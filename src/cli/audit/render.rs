//! Results as text.

use std::cmp::Ordering;

use plimsoll_audit::{phrase::*, *};
use plimsoll_event::Event;
use plimsoll_model::Span;

use super::screen::Screen;

pub fn status(screen: &mut Screen, status: &Status) {
    if let Some(saving) = &status.saving {
        [&*saving.text, &saving.detail, ""].into_iter().for_each(|line| screen.line(line));
    }
    screen.line(format!(
        "At {} (#{}): {}, {} ready; {} waiting; {}, or {}.",
        status.at,
        status.seq,
        count(status.node_count, "node"),
        status.ready_count,
        count(status.waiting_count, "pod"),
        status.cost,
        monthly(status.cost),
    ));
    if let Some(caveat) = caveat(status.cost_basis) {
        screen.line(caveat);
    }
    if let Some(reach) = &status.history {
        screen.line(format!(
            "The journal has every record since {}, and decisions since {}.",
            reach.records_since, reach.decisions_since
        ));
    }
    status.warnings.iter().for_each(|warning| screen.line(warning));
    screen.table(
        ["GROUP", "TARGET", "READY", "COMING", "BOUNDS", "EACH", "COST", ""],
        status.groups.iter().map(|row| {
            let bounds = format!("{}..{}", row.min, row.max);
            let text = row.text.as_deref();
            let text = text.unwrap_or_default();
            let price = qualified(row.price, row.price_basis);
            cells![row.id, row.target, row.ready, row.coming, bounds, price, row.cost, text]
        }),
    );
    screen.table(
        ["ON THEIR WAY", "MACHINES", "FOR PODS", "PLAN"],
        (status.orders.iter()).map(|row| {
            cells![row.group, row.machines, row.pods, format!("record/{}", row.proposal)]
        }),
    );
    screen.table(
        ["BACKED OFF", "UNTIL", "WHY"],
        status.backoffs.iter().map(|row| cells![row.name, row.until, row.failure]),
    );
    screen.table(
        ["DRAINING", "KIND", "STAGE"],
        status.drains.iter().map(|row| cells![row.node, row.kind, row.stage]),
    );
    rolls(screen, status);
    blockers(screen, status);
    waiting(screen, status);
    nodes(screen, status);
}

fn rolls(screen: &mut Screen, status: &Status) {
    screen.table(
        ["TO REPLACE", "NODES", "UNDER WAY", "WAITING", "BLOCKED", "OVERDUE"],
        status.rolls.iter().map(|row| {
            cells![row.kind, row.nodes, row.under_way, row.waiting, row.blocked, row.overdue]
        }),
    );
    screen.table(
        ["NOT REPLACED YET", "AS", "WHY"],
        status.rolls.iter().flat_map(|row| {
            row.causes.iter().map(|cause| {
                let more = if cause.nodes > 1 {
                    format!(" and {} more", cause.nodes - 1)
                } else {
                    String::new()
                };
                cells![format!("{}{more}", cause.node), row.kind, cause.text]
            })
        }),
    );
}

fn blockers(screen: &mut Screen, status: &Status) {
    for (title, rows) in
        [("BLOCKED NODE", &status.blockers), ("BUSY, AND BLOCKED", &status.busy_blockers)]
    {
        screen.table(
            [title, "COST", "WHY IT STAYS"],
            rows.iter().map(|row| {
                cells![row.node, qualified(monthly(row.price), row.price_basis), row.text]
            }),
        );
    }
}

/// Pods that wait for the same reason share a row.
fn waiting(screen: &mut Screen, status: &Status) {
    let mut rows: Vec<(_, usize)> = Vec::new();
    for pod in &status.waiting {
        match rows.iter_mut().find(|(first, _): &&mut (&WaitingRow, _)| first.text == pod.text) {
            Some((_, more)) => *more += 1,
            None => rows.push((pod, 0)),
        }
    }
    screen.table(
        ["WAITING POD", "FOR", "WHY"],
        rows.into_iter().map(|(row, more)| {
            let more = if more == 0 { String::new() } else { format!(" and {more} more") };
            cells![format!("{}{more}", row.pod), elapsed(status.at, row.since), row.text]
        }),
    );
    if status.waiting_count > status.waiting.len() {
        let more = status.waiting_count - status.waiting.len();
        screen.line(format!("and {more} more"));
    }
}

fn nodes(screen: &mut Screen, status: &Status) {
    screen.table(
        ["NODE", "GROUP", "PODS", "CPU", "MEMORY", "STATE"],
        status.nodes.iter().map(|row| {
            let [cpu, memory] = [row.cpu_percent, row.memory_percent].map(|n| format!("{n}%"));
            let group = row.group.as_deref().unwrap_or("-");
            cells![row.node, group, row.pod_count, cpu, memory, row.text]
        }),
    );
    screen.table(
        ["POD", "NODE"],
        status.nodes.iter().flat_map(|row| row.pods.iter().map(|pod| cells![pod, row.node])),
    );
}

pub fn explanation(screen: &mut Screen, explanation: &Explanation) {
    for finding in &explanation.findings {
        screen.line(&finding.text);
        finding.details.iter().for_each(|detail| screen.line(format!("  - {detail}")));
    }
    screen.table(
        ["TIME", "RECORD", "WHAT HAPPENED"],
        explanation.story.iter().map(|step| cells![step.at, step.seq, step.text]),
    );
    screen.line("");
    screen.line(format!("As of {} (#{}).", explanation.at, explanation.seq));
}

pub fn entry(screen: &mut Screen, LogEntry { text, seq, at, actor, .. }: &LogEntry) {
    screen.line(format!("{at} {seq:>7} {actor:<17} {text}"));
}

pub fn verification(screen: &mut Screen, report: &Verification) {
    screen.line(format!(
        "{}, {} and {} are verified.",
        count(report.records, "record"),
        count(report.decisions, "decision"),
        count(report.snapshots, "snapshot"),
    ));
    if report.decisions_skipped > 0 {
        let skipped = count(report.decisions_skipped, "decision");
        screen.line(format!("Not recomputed, as what was read is no longer kept: {skipped}."));
    }
    for (number, noun, text) in [
        (
            report.decisions_of_other_logic,
            "decision",
            "Not recomputed, as another version's logic decided",
        ),
        (
            report.snapshots_skipped,
            "snapshot",
            "Not compared, being unreadable or of another version's logic",
        ),
        (report.snapshots_damaged, "snapshot", "Damaged on disk, and passed over"),
        (report.decision_files_damaged, "file", "Damaged, so that older decisions may be missing"),
        (report.records_unknown, "record", "Sound, but only a newer version can read"),
    ] {
        if number > 0 {
            screen.line(format!("{text}: {}.", count(number, noun)));
        }
    }
    for version in &report.other_versions {
        screen.line(format!(
            "Plimsoll {version} wrote some or all of this journal, and this is {}.",
            env!("CARGO_PKG_VERSION")
        ));
    }
    if report.decisions_of_other_logic > 0 {
        screen.line("To recompute those decisions, verify it with the build that made them.");
    }
    if let Some(Difference { seq, fault: Fault::Decision { recorded, recomputed, .. } }) =
        &report.difference
    {
        screen.line(format!("The first difference is at record {seq}."));
        for (side, event) in [("Recorded:  ", recorded), ("Recomputed:", recomputed)] {
            let text = event.as_deref().map_or_else(|| "no more".into(), Event::to_string);
            screen.line(format!("{side} {text}"));
            if let Some(json) = event.as_deref().map(Event::to_json) {
                screen.line(format!("            {json}"));
            }
        }
    }
}

pub fn forecast(screen: &mut Screen, forecast: &PlanResult) {
    let PlanResult { cost_before: before, cost_after: after, add, r#move, remove, .. } = forecast;
    screen.line(format!(
        "Plimsoll would add {}, move {} and remove {}.",
        count(add.len(), "node"),
        count(r#move.len(), "pod"),
        count(remove.len(), "node"),
    ));
    screen.line(match after.cmp(before) {
        Ordering::Equal => format!("The cost would stay at {before}, or {}.", monthly(*before)),
        Ordering::Less => {
            let saving = monthly(before.saturating_sub(*after));
            format!("The cost would fall from {before} to {after}, which saves {saving}.")
        }
        Ordering::Greater => {
            let rise = monthly(after.saturating_sub(*before));
            format!("The cost would rise from {before} to {after}, which is {rise} more.")
        }
    });
    if let Some(caveat) = caveat(forecast.cost_basis) {
        screen.line(caveat);
    }
    forecast.after.warnings.iter().for_each(|warning| screen.line(warning));
    screen.table(
        ["ADD", "GROUP", "PRICE", "PODS"],
        add.iter().map(|row| {
            cells![row.node, row.group, qualified(row.price, row.price_basis), row.pods.len()]
        }),
    );
    screen
        .table(["MOVE", "FROM", "TO"], r#move.iter().map(|row| cells![row.pod, row.from, row.to]));
    screen.table(
        ["REMOVE", "GROUP", "PRICE", "WHY"],
        remove.iter().map(|row| {
            cells![row.node, row.group, qualified(row.price, row.price_basis), row.kind]
        }),
    );
    blockers(screen, &forecast.after);
    waiting(screen, &forecast.after);
    notes(screen, &forecast.notes);
}

pub fn comparison(screen: &mut Screen, comparison: &Comparison) {
    let Comparison { from, to, recorded, simulated, .. } = comparison;
    screen.line(format!("From {from} to {to} ({}).", elapsed(*to, *from)));
    let row = |name: &str, figure: fn(&Totals) -> f64, format: fn(f64) -> String| {
        let recorded = figure(recorded);
        let simulated = figure(simulated);
        let change = Some(100.0 * (simulated / recorded - 1.0)).filter(|change| change.is_finite());
        let change = change
            .map_or_else(String::new, |change| format!("{change:+.1}%").replace("-0.0%", "+0.0%"));
        cells![name, format(recorded), format(simulated), change]
    };
    let rows = [
        row(
            "Cost",
            |totals| totals.cost,
            |cost| format!("${cost:.*}", if cost < 1.0 { 4 } else { 2 }),
        ),
        row(
            "Pods' waiting",
            |totals| totals.waiting_seconds,
            |time| Span::secs(time as u64).to_string(),
        ),
        row("Evictions", |totals| totals.evictions as f64, |count| count.to_string()),
        row("Most nodes", |totals| totals.nodes_peak as f64, |count| count.to_string()),
    ];
    screen.table(["", "RECORDED", "SIMULATED", "CHANGE"], rows.into_iter());
    notes(screen, &comparison.notes);
}

fn notes(screen: &mut Screen, notes: &[String]) {
    if !notes.is_empty() {
        screen.line("");
    }
    notes.iter().for_each(|note| screen.line(note));
}
