//! The commands, the API and the page that read a journal. Most journals here come from the
//! simulator; those in `live` come from a real control plane.

mod answers;
mod api;
mod backtest;
mod browser;
mod cost;
mod export;
mod fixtures;
mod growth;
mod incident;
mod live;
mod log;
mod on_call;
mod page;
mod plan;
mod progress;
mod redact;
mod retention;
mod shadow;
mod support;
mod verify;
mod whatif;
mod why;
