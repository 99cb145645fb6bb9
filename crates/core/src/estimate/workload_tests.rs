//! Profiles, margins, and the predictions that rest on them.

use super::*;
use crate::{DEFAULT_WARM_UP, PerResource, PodTag, Timestamp};

const WEB: &str = "ns/Deployment/web";
const CPU: Resource = Resource::Cpu;

fn hour(number: i64) -> Hour {
    Hour { number, pace: Pace::default() }
}

fn testimony(hour: Hour, cores: f32, has_a_pod: bool) -> Testimony {
    Testimony { hour, usage: PerResource { cpu: Some([cores, cores, 4.0].into()), memory: None }, has_a_pod }
}

/// Its pods request 4 CPUs.
fn lesson(testimonies: Vec<Testimony>) -> Lesson {
    Lesson { testimonies, newest_pod: Some((1, PerResource { cpu: 4.0, memory: 0.0 })), ..Lesson::default() }
}

/// After a week of these cores by the hour of the day.
fn learnt(cores: impl Fn(usize) -> f32) -> Shard {
    let mut shard = Shard::default();
    for hour in (1..=168).map(hour) {
        shard.learn(WEB, &lesson(vec![testimony(hour, cores(hour.of_day()), true)]), hour.reported_by());
    }
    shard
}

fn cpu(shard: &Shard) -> Profile {
    shard.workloads[WEB].cpu.unwrap()
}

/// Pods of 4 CPUs that have used this much for an hour, or have only just come.
fn replicas(count: usize, usage: Option<f64>) -> Replicas {
    let tick = Tick::new(Duration::from_secs(3600), DEFAULT_WARM_UP);
    let mut pod = PodHistory::new(4.0);
    if usage.is_some() {
        pod.record(CPU, usage, tick);
    }
    let mut replicas = Replicas::default();
    (0..count).for_each(|_| replicas.add(CPU, &pod, tick));
    replicas
}

fn prediction(workloads: &[(Replicas, &Profile)], has_relief: bool) -> Prediction {
    let outlooks = workloads.iter().map(|(replicas, profile)| Outlook::new(CPU, replicas, Some(profile)));
    predict(CPU, outlooks, Caution { has_relief, ..Caution::default() })
}

#[test]
fn workloads_that_are_busy_at_different_hours_share_their_room() {
    let busy_at = |busy: usize| cpu(&learnt(|hour| if hour == busy { 3.0 } else { 0.5 }));
    let beside_one_at =
        |hour| prediction(&[(replicas(4, None), &busy_at(9)), (replicas(4, None), &busy_at(hour))], true);
    assert_eq!((beside_one_at(9).hour, beside_one_at(9).unmeasured), (Some(9), 0));
    assert!(beside_one_at(21).peak < 0.7 * beside_one_at(9).peak);
}

#[test]
fn the_reserve_grows_for_replicas_after_a_change_and_without_relief() {
    let idle = cpu(&learnt(|_| 0.1));
    let of = |workloads: &[Replicas], has_relief| {
        prediction(&Vec::from_iter(workloads.iter().map(|&it| (it, &idle))), has_relief)
    };
    let together = replicas(9, Some(0.1));
    let mut changed = together;
    changed.have_changed = true;
    let usual = of(&[together], true).reserve;
    assert!(of(&[replicas(1, Some(0.1)); 9], true).reserve < 0.5 * usual);
    assert!(of(&[changed], true).reserve > 1.3 * usual);
    assert!(of(&[together], false).reserve > 1.3 * usual);
    // However they add up, a node that is full of one idle workload grows.
    assert!(of(&[changed], false).peak < 0.5 * 36.0);
}

#[test]
fn a_replica_that_works_harder_than_its_profile_counts_as_it_is() {
    let mut leader = PodHistory::new(4.0);
    let [day, moment] = [86_400, 10].map(|seconds| Tick::new(Duration::from_secs(seconds), DEFAULT_WARM_UP));
    leader.record(CPU, Some(3.5), day);
    leader.record(CPU, Some(0.0), moment);
    let mut replicas = Replicas::default();
    replicas.add(CPU, &leader, moment);
    assert!(prediction(&[(replicas, &cpu(&learnt(|_| 0.1)))], true).peak >= 3.4);
}

#[test]
fn a_new_pod_is_not_taken_for_a_smaller_or_idler_one() {
    let tick = Tick::new(Duration::from_secs(10), DEFAULT_WARM_UP);
    let idle = cpu(&learnt(|_| 0.1));
    let mut restoring = PodHistory::new(4.0);
    restoring.record_prelude(Some(3.9));
    for (case, beside, pod, profile, least) in [
        ("it is larger than its profile", replicas(0, None), PodHistory::new(30.0), Some(&idle), 26.0),
        ("it is larger than its replicas", replicas(1, Some(0.1)), PodHistory::new(30.0), None, 26.0),
        ("its init container is busy", replicas(0, None), restoring, Some(&idle), 3.9),
        ("its replicas are busier than its profile", replicas(1, Some(3.5)), PodHistory::new(4.0), Some(&idle), 7.0),
    ] {
        let mut all = beside;
        all.add(CPU, &pod, tick);
        let prediction = predict(CPU, [Outlook::new(CPU, &all, profile)].into_iter(), Caution::default());
        assert!(prediction.peak >= least, "{case}: {prediction:?}");
        assert_eq!(prediction.requested, 4.0 * beside.count() as f64 + pod.request, "{case}");
    }
}

#[test]
fn a_standby_does_not_hide_the_active_replica_and_a_job_that_has_ended_is_learnt_in_one_run() {
    let standby_and_active = lesson(vec![testimony(hour(169), 0.1, true), testimony(hour(169), 3.0, true)]);
    let ended = Lesson { testimonies: vec![testimony(hour(169), 3.0, false)], ..Lesson::default() };
    for lesson in [standby_and_active, ended] {
        let mut shard = learnt(|_| 0.1);
        shard.learn(WEB, &lesson, hour(169).reported_by());
        assert_eq!(cpu(&shard).peak(), 3.0);
    }
}

#[test]
fn the_first_moments_of_a_pod_teach_nothing() {
    let [starting, warm] = [(30, 0.1), (300, 3.0)].map(|(seconds, cores)| {
        let tick = Tick::new(Duration::from_secs(seconds), DEFAULT_WARM_UP);
        let mut pod = PodHistory::new(4.0);
        pod.record(CPU, Some(cores), tick);
        let mut tally = Tally::default();
        tally.count(&pod, tick);
        tally
    });
    let mut both = starting;
    both.merge(warm);
    assert_eq!([starting.usage(), both.usage()], [None, Some([3.0, 3.0, 4.0].into())]);
}

#[test]
fn no_single_node_ruins_a_profile() {
    let next = hour(169);
    let quick = Hour::at(next.start(), 300.0.into());
    let honest = testimony(next, 1.0, true);
    for (case, others, now, highest) in [
        ("it exaggerates", vec![honest, honest, testimony(next, 30.0, true)], next.reported_by(), 1.0),
        ("it belittles", vec![honest, testimony(next, 0.0, true)], next.reported_by(), 1.0),
        ("it has one other against it", vec![honest, testimony(next, 30.0, true)], next.reported_by(), 4.0),
        ("it is alone", vec![testimony(next, 30.0, true)], next.reported_by(), 4.0),
        ("it runs no such pod", vec![honest, testimony(next, 30.0, false)], next.reported_by(), 1.0),
        ("its clock is ahead", vec![honest, testimony(hour(999), 30.0, true)], next.reported_by(), 1.0),
        ("it alone has short hours", vec![testimony(quick, 30.0, true)], quick.reported_by(), 1.0),
        (
            "its hours are short",
            vec![testimony(hour(168), 1.0, true), testimony(quick, 30.0, true)],
            quick.reported_by(),
            1.0,
        ),
    ] {
        let mut shard = learnt(|_| 1.0);
        shard.learn(WEB, &lesson(others), now);
        assert_eq!((cpu(&shard).peak(), cpu(&shard).mean() >= 1.0), (highest, true), "{case}");
    }
}

#[test]
fn an_hour_counts_once_and_a_change_takes_certainty_away() {
    let mut shard = learnt(|_| 1.0);
    let mut hours_after = |number, template| {
        let mut lesson = lesson(vec![testimony(hour(number), 1.0, true)]);
        lesson.newest_pod = Some((template, PerResource::default()));
        shard.learn(WEB, &lesson, hour(number).reported_by());
        cpu(&shard).hours()
    };
    assert_eq!(
        [hours_after(168, 1), hours_after(169, 1), hours_after(170, 2), hours_after(171, 2)],
        [168.0, 169.0, 25.0, 26.0]
    );
}

#[test]
fn a_first_profile_starts_from_what_the_agents_remember() {
    let mut shard = Shard::default();
    let earlier = PerResource { cpu: Some(Profile::flat(CPU, 0.5, 10.0, 500.0)), memory: None };
    shard.learn(WEB, &Lesson { earlier, ..lesson(vec![testimony(hour(1), 0.5, true)]) }, hour(1).reported_by());
    assert_eq!((cpu(&shard).peak().round(), cpu(&shard).hours()), (10.0, 501.0));
}

#[test]
fn a_shard_stays_bounded_and_keeps_what_is_known_best() {
    let mut shard = learnt(|hour| hour as f32 / 7.0);
    let one = shard.workloads[WEB].clone();
    let newcomer = WorkloadProfile { known_since: one.hour.start(), memory: one.cpu, ..one.clone() };
    shard
        .workloads
        .extend((0..1000).map(|number| (format!("a-namespace/Deployment/a-newcomer-{number}"), newcomer.clone())));
    shard.workloads.insert("ns/Job/once".into(), one);
    shard.expire(hour(171).end());
    assert!(shard.workloads.contains_key(WEB) && !shard.workloads.contains_key("ns/Job/once"));
    assert_eq!(shard.workloads.len(), 320);
    assert!(serde_json::to_string(&shard).unwrap().len() < 200_000);
    shard.expire(hour(168 + 14 * 24).end());
    assert_eq!(shard, Shard::default());
}

#[test]
fn the_margin_falls_only_while_nodes_are_full_and_rises_with_overloads() {
    let after_a_week = |nodes, full_hours, overloaded_hours| {
        let trial = Trial { nodes, full_hours, overloaded_hours };
        (0..168).fold(Margin::default(), |margin, _| margin.after(CPU, trial)).value()
    };
    assert_eq!(after_a_week(10, 0.0, 0.0), 1.0);
    assert!(after_a_week(10, 10.0, 0.0) < after_a_week(1, 1.0, 0.0) && after_a_week(1, 1.0, 0.0) < 1.0);
    assert!(after_a_week(10, 10.0, 0.02) > 1.2);
    assert_eq!(after_a_week(10, 10.0, 10.0), 4.0);
}

#[test]
fn an_hour_has_the_pods_that_left_in_it() {
    let tick = Tick::new(Duration::from_secs(300), DEFAULT_WARM_UP);
    let mut hours = Hours::default();
    for (minute, uid, cores) in [(0, "first", 1.0), (5, "first", 3.0), (10, "second", 5.0), (60, "third", 9.0)] {
        let mut pod = PerResource::<PodHistory>::default();
        pod.cpu.record(CPU, Some(cores), tick);
        hours.advance(
            Timestamp::from_millis(minute * 60_000),
            Pace::default(),
            PerResource { cpu: minute < 10, memory: false },
        );
        hours.count(uid, WEB, &pod, tick);
    }
    let report = hours.last.unwrap();
    assert_eq!(report.workloads, [(WEB.into(), Some([11.0 / 3.0, 3.0, 0.0].into()), None)]);
    assert_eq!(report.overloaded_hours(CPU), 2.0 / 12.0);
}

#[test]
fn the_first_formats_are_read_whole_and_a_later_shard_is_left_alone() {
    let [hour, pods, shard] =
        [include_str!("hour-v1.json"), include_str!("pods-v1.json"), include_str!("shard-v1.json")];
    assert_eq!(serde_json::to_string(&HourReport::read(hour, |name| name)).unwrap(), hour.trim());
    assert_eq!(serde_json::to_string(&PodReport::read(pods)).unwrap(), pods.trim());
    assert_eq!(serde_json::to_string(&Shard::read(shard)).unwrap(), shard.trim());
    assert_eq!(PodReport::read(pods).unwrap().history(PodTag::of("a1b2c3d4e5f6"), CPU, 1.0).peak, 0.9);
    assert_eq!(Shard::read(&shard.replace(r#""version":1"#, r#""version":2"#)), None);
}
