//! `plimsoll cost`.

use plimsoll_audit::{Bill, By, CostQuery, Moment, phrase::elapsed};

use super::{
    origin::Origin,
    screen::{Screen, escaped, show},
};
use crate::cli::{Error, Output, print};

#[derive(clap::Args)]
pub struct Cost {
    /// What the rows are: namespace, workload, group or label:KEY
    #[arg(long, value_name = "ROWS", default_value_t)]
    by: By,
    /// From this moment: a time, how long ago, or a record's number [default: the journal's start]
    #[arg(long, value_name = "MOMENT")]
    since: Option<Moment>,
    /// Up to this moment
    #[arg(long, value_name = "MOMENT")]
    until: Option<Moment>,
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    origin: Origin,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    #[value(alias = "table")]
    Text,
    Json,
    Csv,
}

impl Cost {
    pub fn run(self) -> Result<(), Error> {
        let query = CostQuery { by: self.by, since: self.since, until: self.until };
        let bill = self.origin.ask("adding up", |source| source.cost(&query))?;
        match self.output {
            Format::Text => show(Output::Text, &bill, render),
            Format::Json => show(Output::Json, &bill, render),
            Format::Csv => {
                bill.notes.iter().for_each(|note| eprintln!("{}", escaped(note)));
                let unwritable = |error| Error::Failed(format!("cannot write CSV: {error}"));
                print(&as_csv(&bill).map_err(unwritable)?)
            }
        }
    }
}

fn render(screen: &mut Screen, bill: &Bill) {
    let Bill { from, to, total, .. } = *bill;
    let money = |amount: f64| format!("${amount:.*}", if total < 1.0 { 4 } else { 2 });
    let percent = |amount| format!("{:.1}%", 100.0 * bill.share(amount));
    let monthly = |amount| format!("${:.0}", bill.per_month(amount));
    screen.line(format!(
        "From {from} to {to} ({}) the machines cost {}, or {} a month.",
        elapsed(to, from),
        money(total),
        monthly(total),
    ));
    let title = match &bill.by {
        By::Label(key) => key.to_uppercase(),
        other => other.to_string().to_uppercase(),
    };
    screen.table(
        [&title, "COST", "SHARE", "A MONTH"],
        (bill.rows.iter())
            .map(|row| cells![row.name, money(row.cost), percent(row.cost), monthly(row.cost)]),
    );
    screen.line("");
    screen.line(format!(
        "The floor is {} ({}): the cost if pods and machines could be split at will.",
        money(bill.floor),
        percent(bill.floor),
    ));
    let causes = bill.gap.iter();
    screen.table(
        ["ABOVE THE FLOOR", "COST", "SHARE", "A MONTH"],
        (causes.clone())
            .map(|row| cells![row.cause, money(row.cost), percent(row.cost), monthly(row.cost)]),
    );
    let mut changes: Vec<_> =
        causes.flat_map(|row| row.changes.iter().map(|change| (row.cause, change))).collect();
    changes.sort_by(|(_, a), (_, b)| b.cost.total_cmp(&a.cost));
    screen.table(
        ["UP TO, A MONTH", "FROM", "CHANGE"],
        changes.into_iter().map(|(cause, one)| cells![monthly(one.cost), cause, one.text]),
    );
    if !bill.notes.is_empty() {
        screen.line("");
    }
    bill.notes.iter().for_each(|note| screen.line(note));
}

fn as_csv(bill: &Bill) -> csv::Result<String> {
    let mut writer = csv::Writer::from_writer(vec![]);
    writer.write_record(["name", "cost", "share", "monthly"])?;
    for row in &bill.rows {
        let figures = [row.cost, bill.share(row.cost), bill.per_month(row.cost)];
        let figures = figures.map(|figure| format!("{figure:.6}"));
        writer.write_record([as_text(&row.name)].into_iter().chain(figures))?;
    }
    let bytes = writer.into_inner().map_err(csv::IntoInnerError::into_error)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

const MONTHS: &str =
    "january february march april may june july august september october november december";

/// A spreadsheet would run `=1+1`, and turn `007`, `1e5`, `3-4`, `mar-1` or `true` into something else.
fn as_text(name: &str) -> String {
    let name = escaped(name);
    let is_numeral = name.starts_with(|c: char| c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_digit() || "eE.,:/-%".contains(c));
    let is_formula = name.trim_start().starts_with(['=', '+', '-', '@']);
    let is_switch = ["true", "false"].iter().any(|word| name.eq_ignore_ascii_case(word));
    let month = name.trim_end_matches(|c: char| c.is_ascii_digit() || "-/ ".contains(c));
    let is_date = (3..name.len()).contains(&month.len())
        && MONTHS.split(' ').any(|full| full.starts_with(&month.to_ascii_lowercase()));
    if is_numeral || is_formula || is_switch || is_date { format!("'{name}") } else { name }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_spreadsheet_would_change_is_quoted() {
        for name in ["mar-1", "SEPT2", "1e5", "3-4", "true", "@x"] {
            assert_eq!(as_text(name), format!("'{name}"));
        }
        for name in ["march", "market-1", "ma-1", "3scale"] {
            assert_eq!(as_text(name), name);
        }
    }
}
