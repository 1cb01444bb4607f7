//! Job templates.

use covey_shared::jobs::Credentials;
use covey_shared::spec::{Spec, Template};

use crate::{Folder, assert_says};

fn template(spec: &Spec) -> &Template {
    &spec.jobs[&"app".parse().unwrap()]
}

#[test]
fn a_template_is_no_service_and_holds_no_password() {
    let spec = Folder::app("x-covey: {job: {devices: [camera], rate: 5/s, max_input: 2KiB}}").pack().spec;
    let (opening, camera) = (&template(&spec).opening, "camera".parse().unwrap());
    assert!(spec.services.is_empty() && !spec.is_empty());
    assert_eq!((opening.rate.0, opening.rate.1.as_secs(), opening.max_input.0), (5, 1, 2048));
    let password = Credentials::derive(&[1; 32], &camera).password;
    assert!(opening.devices[&camera].admits(&password));
    assert!(!serde_json::to_string(&spec).unwrap().contains(&password));
    assert!(Folder::app("x-covey: {job: false}").pack().spec.jobs.is_empty());
}

#[test]
fn a_template_that_may_need_the_site_stays_on_it_unless_told() {
    let beside_db =
        |keys| Folder::new(&format!("services: {{db: {{image: db}}, app: {{image: app, {keys}}}}}"));
    for (folder, overflows, has_names) in [
        (Folder::app("x-covey: {job: true}"), true, false),
        (Folder::app("volumes: [/srv:/srv], x-covey: {job: true}"), false, false),
        (beside_db("x-covey: {job: true}"), false, true),
        (beside_db("x-covey: {job: {cloud: true}}"), true, true),
        (beside_db("network_mode: none, x-covey: {job: true}"), true, false),
    ] {
        let spec = folder.pack().spec;
        assert_eq!((template(&spec).terms.cloud, spec.has_spread_services()), (overflows, has_names));
    }
}

#[test]
fn what_a_job_cannot_have_is_refused() {
    for (keys, job, problem) in [
        ("ports: ['80:80'],", "true", "ports cannot be set for a job"),
        ("restart: always,", "true", "x-covey.job.retries"),
        ("deploy: {replicas: 2},", "true", "replicas cannot be set for a job"),
        ("volumes: [/data],", "true", "would keep a job's data on one gateway"),
        ("", "soon", "job cannot be \"soon\""),
        ("", "{timout: 1s}", "is not a key of `job`"),
        ("", "{timeout: 0s}", "a time above zero"),
        ("", "{rate: 5/fortnight}", "a rate such as"),
        ("", "{queue: 0}", "from 1 to 256"),
        ("", "{devices: camera}", "is not a list of names"),
        ("", "{devices: ['a/#']}", "cannot name a device"),
        ("", "{devices: [a], max_output: 2MiB}", "up to 1.0 MiB"),
    ] {
        assert_says(&Folder::app(&format!("{keys} x-covey: {{job: {job}}}")).refusal(), problem);
    }
    let needed = "services: {web: {image: web, depends_on: [app]}, app: {image: app, x-covey: {job: true}}}";
    assert_says(&Folder::new(needed).refusal(), "which is a job template");
}
