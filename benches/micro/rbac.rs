//! Judging a caller whom only the last of the rules allows, in each dialect.

use divan::{Bencher, black_box};

use crate::{
    config::{Condition, Decision, Input, Rbac, Rule, Rules, StringMatch},
    policy::{Access, Caller},
    tls::{Names, Peer},
};

#[divan::bench(args = [1, 100])]
fn principals(bencher: Bencher<'_, '_>, rules: usize) {
    judge(bencher, rules, |id| Condition::Authenticated(Some(id)));
}

#[divan::bench(args = [1, 100])]
fn matchers(bencher: Bencher<'_, '_>, rules: usize) {
    judge(bencher, rules, |id| Condition::Input(Input::UriSan, id));
}

fn judge(bencher: Bencher<'_, '_>, count: usize, condition: fn(StringMatch) -> Condition) {
    let id = |workload| format!("spiffe://default/ns/shop/sa/workload-{workload}");
    let decision = |allow| Decision { allow, policy: "permission".into() };
    let rule =
        |workload| Rule { when: condition(StringMatch::exact(id(workload))), then: decision(true) };
    let rules = Rules { rules: (0..count).map(rule).collect(), otherwise: decision(false) };
    let filter = Rbac {
        stat_prefix: "rbac".into(),
        shadow_stat_prefix: "rbac".into(),
        enforced: Some(rules),
        shadow: None,
    };
    let access = Access::new(&[filter], "");
    let peer = Peer::named(Names { uris: vec![id(count - 1)], ..Names::default() });
    let caller = Caller { secured: true, peer: Some(peer), ..Caller::default() };
    access.admit(&caller, None).unwrap();

    bencher.bench_local(|| access.admit(black_box(&caller), None).is_ok());
}
