//! Results as text.

use super::screen::Screen;
use crate::{
    audit::{phrase::*, *},
    event::Event,
};

pub fn status(screen: &mut Screen, status: &Status) {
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
    status.warnings.iter().for_each(|warning| screen.line(warning));
    screen.table(
        ["GROUP", "TARGET", "READY", "COMING", "BOUNDS", "EACH", "COST", ""],
        status.groups.iter().map(|row| {
            let (bounds, text) = (format!("{}..{}", row.min, row.max), row.text.as_deref());
            let text = text.unwrap_or_default();
            cells![row.id, row.target, row.ready, row.coming, bounds, row.price, row.cost, text]
        }),
    );
    screen.table(
        ["ON THEIR WAY", "MACHINES", "FOR PODS", "PLAN"],
        (status.orders.iter())
            .map(|row| cells![row.group, row.machines, row.pods, format!("record/{}", row.claim)]),
    );
    screen.table(
        ["BACKED OFF", "UNTIL", "WHY"],
        status.backoffs.iter().map(|row| cells![row.name, row.until, row.failure]),
    );
    screen.table(
        ["DRAINING", "KIND", "STAGE"],
        status.drains.iter().map(|row| cells![row.node, row.kind, row.stage]),
    );
    screen.table(
        ["BLOCKED NODE", "COST", "WHY IT STAYS"],
        status.blockers.iter().map(|row| cells![row.node, monthly(row.price), row.text]),
    );
    waiting(screen, status);
    nodes(screen, status);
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
        screen.line(format!("and {more} more, which --detail=pods includes"));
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

pub fn entry(screen: &mut Screen, LogEntry { text, record }: &LogEntry) {
    screen.line(format!("{} {:>7} {:<17} {text}", record.at, record.seq, record.actor));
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
    for version in &report.other_versions {
        screen.line(format!(
            "Plimsoll {version} wrote some or all of this journal, and this is {}. Versions may \
             decide differently: verify it with {version}.",
            env!("CARGO_PKG_VERSION")
        ));
    }
    if let Some(Difference { seq, fault: Fault::Decision { recorded, recomputed, .. } }) =
        &report.difference
    {
        screen.line(format!("The first difference is at record {seq}."));
        for (side, event) in [("Recorded:  ", recorded), ("Recomputed:", recomputed)] {
            let text = event.as_deref().map_or_else(|| "no more".into(), Event::to_string);
            screen.line(format!("{side} {text}"));
            if let Some(json) = event.as_ref().and_then(|event| serde_json::to_string(event).ok()) {
                screen.line(format!("            {json}"));
            }
        }
    }
}
