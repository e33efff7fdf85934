//! A cluster, a cloud and a daemon, wired together.

use crate::{Cloud, CloudOptions, ControlPlane, Daemon, Kubelet, Parts};

pub struct World {
    /// Not yet started.
    pub daemon: Daemon,
    pub cloud: Cloud,
    pub kubelet: Kubelet,
    pub plane: ControlPlane,
}

impl World {
    /// `None` if a program is missing and the test is to be skipped.
    pub async fn start(parts: Parts, program: &str) -> Option<Self> {
        let plane = ControlPlane::start(parts).await?;
        let kubelet = Kubelet::start(&plane).await;
        let options = CloudOptions {
            kubelet: Some(kubelet.clone()),
            awaits_hold: parts == Parts::ApiServer,
            ..Default::default()
        };
        let cloud = Cloud::start(options).await;
        let mut daemon = Daemon::new(program);
        daemon.cluster(&plane).cloud(&cloud);
        Some(Self { daemon, cloud, kubelet, plane })
    }

    /// Waits until exactly this many pods with this `app` label run.
    pub async fn running(&self, app: &str, count: usize) {
        let what = format!("{count} running pods of {app}");
        self.daemon.until(&what, || self.kubelet.running(app) == count).await;
    }

    /// Waits until no node is cordoned, or has the taint of a drain or a hold.
    pub async fn unfenced(&self) {
        let what = "holds and drains to end";
        self.daemon.until(what, || self.kubelet.fenced().is_empty()).await;
    }

    /// The last step of a test.
    pub async fn finish(&mut self) {
        self.daemon.finish().await;
        self.kubelet.assert_no_harm();
    }
}
