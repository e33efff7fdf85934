//! CronJobs, for the forecast.

use plimsoll_config::CronSchedule;
use plimsoll_model::*;

use super::{
    Unreadable,
    meta::*,
    pod::{self, Spec, Status},
    wire,
};

wire! {
    pub struct CronJobSpec {
        schedule: Text,
        time_zone: Option<Text>,
        suspend: bool,
        job_template: Wire<JobSpec, Nothing>,
    }

    struct JobSpec {
        parallelism: Option<i64>,
        completions: Option<i64>,
        suspend: bool,
        template: Wire<Spec, Nothing>,
    }
}

pub fn read(key: &ObjectKey, wire: Wire<CronJobSpec, Nothing>) -> Result<CronJob, Unreadable> {
    let CronJobSpec { schedule, time_zone, suspend, job_template } = wire.spec;
    CronSchedule::parse(&schedule, time_zone.as_deref()).map_err(Unreadable::Schedule)?;
    let job = job_template.spec;
    let at_once = job.parallelism.unwrap_or(1).min(job.completions.unwrap_or(i64::MAX));
    let Wire { metadata, spec, .. } = job.template;
    let spec = pod::pod_spec(&key.namespace, &metadata, &spec, &Status::default())?;
    Ok(CronJob {
        schedule,
        time_zone,
        // A Job that is created suspended waits for a queue, which says when it starts.
        pods: if suspend || job.suspend { 0 } else { count(at_once) },
        labels: metadata.labels.into(),
        spec: Shared::new(spec),
    })
}
