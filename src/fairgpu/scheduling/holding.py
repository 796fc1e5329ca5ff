"""Who gets a hold, and when its job is tried again."""

from fairgpu.scheduling import claims
from fairgpu.scheduling.accounts import Account, lowest_standing_first, outranks
from fairgpu.scheduling.admission import try_start
from fairgpu.scheduling.agenda import FUNDED_LANE, GUARANTEED_LANE, Lane, lanes_of
from fairgpu.scheduling.cluster import FUNDED, GUARANTEED, Cluster
from fairgpu.scheduling.holds import Hold, plan_hold
from fairgpu.scheduling.jobs import Job
from fairgpu.scheduling.rights import Bid
from fairgpu.scheduling.tuning import HOLD_ATTEMPTS, HOLDS
from fairgpu.scheduling.turns import in_turn


def start_holders(cluster: Cluster, lane: Lane) -> None:
    claim, openings = GUARANTEED if lane is GUARANTEED_LANE else FUNDED, cluster.agenda.openings
    for hold in [hold for hold in cluster.holds if hold.claim is claim]:
        if hold not in cluster.holds:
            continue
        due = hold.ready <= cluster.now
        if due or _may_start_early(cluster, hold):
            started = try_start(
                cluster, hold.job, lane, None if due else {**hold.slack, **openings}
            )
            # Drains may since have left the budgets too few GPUs, and then it can only be spare.
            in_vain = claim is FUNDED and hold.job.width > claims.uncovered_gpus(cluster)
            if (due or in_vain) and not started:
                cluster.drop_hold(hold)
                cluster.agenda.revisit_account(hold.job.account)


def _may_start_early(cluster: Cluster, hold: Hold) -> bool:
    job, openings = hold.job, cluster.agenda.openings
    for node in openings:
        if not job.gang and node.free_gpus + node.exposed >= job.width:
            return True
        if job.gang and (node.hold is hold or node.free_gpus >= job.shape.gpus):
            return sum([n.free_gpus + n.exposed for n in {**hold.slack, **openings}]) >= job.width
    return False


def note_failure(cluster: Cluster, job: Job, lane: Lane) -> None:
    if lane is GUARANTEED_LANE:
        _hold_for_guarantee(cluster, job)
    elif lane is FUNDED_LANE:
        ask_for_hold(cluster, job.account)


def ask_for_hold(cluster: Cluster, account: Account) -> None:
    if not account.hold:
        cluster.agenda.no_hold.discard(account)
        cluster.agenda.offer_holds = True


def _hold_for_guarantee(cluster: Cluster, job: Job) -> None:
    own = job.account.hold
    if (own and own.claim is GUARANTEED) or claims.quota_room(cluster, job) < job.width:
        return
    bid = Bid(job, GUARANTEED)
    bid.breaks_holds = True
    if (hold := plan_hold(cluster, bid)) and hold.ready > cluster.now:
        for other in dict.fromkeys([own, *(node.hold for node in hold.slack)]):
            if other:
                cluster.drop_hold(other)
        cluster.add_hold(hold)


def tend_holds(cluster: Cluster) -> None:
    """Offer holds to the best-placed accounts that have none."""
    agenda = cluster.agenda
    agenda.offer_holds = False
    waiting = agenda.lines[FUNDED_LANE].groups
    wanted = {a for a in waiting if not a.hold and a not in agenda.no_hold}
    failures = 0
    for account in lowest_standing_first(cluster.root, wanted):
        wanted.discard(account)
        if failures >= HOLD_ATTEMPTS or not _has_a_place(cluster, account):
            return
        job = first_to_hold(cluster, account)
        hold = plan_hold(cluster, Bid(job, FUNDED)) if job else None
        if hold and hold.ready > cluster.now:
            cluster.add_hold(hold)
            continue
        failures += 1
        agenda.no_hold.add(account)


def _has_a_place(cluster: Cluster, account: Account) -> bool:
    rivals = (
        h for h in cluster.holds if h.claim is FUNDED and not outranks(account, h.job.account)
    )
    return sum(1 for _ in rivals) < HOLDS


def first_to_hold(cluster: Cluster, account: Account) -> Job | None:
    for job in in_turn(cluster.agenda.lines[FUNDED_LANE].groups[account], account):
        if cluster.nodes.could_fit(job.shape) and not claims.over_limit(cluster, job):
            return job
    return None


def carry_over(cluster: Cluster, old: Hold, jump: int) -> None:
    """Keep a hold of an earlier scheduler's, if its job still waits and has the same claim.

    `jump` is how far the clock has been set since, with every run's times.
    """
    job = cluster.jobs.get(old.job.id)
    if job is None or job.run or job.account.hold:
        return
    if old.claim is GUARANTEED:
        lane, open_to_it = GUARANTEED_LANE, claims.quota_room(cluster, job) >= job.width
    else:
        within_budgets = job.width <= claims.uncovered_gpus(cluster)
        lane, open_to_it = FUNDED_LANE, within_budgets and not claims.over_limit(cluster, job)
    if not (open_to_it and lane in lanes_of(job)):
        return
    slack = {cluster.nodes.by_name[node.name]: gpus for node, gpus in old.slack.items()}
    causes = {(run.job.id, run.started + jump): cause for run, cause in old.yielding.items()}
    runs = (run for node in slack for run in node.runs)
    yielding = {run: cause for run in runs if (cause := causes.get((run.job.id, run.started)))}
    cluster.add_hold(Hold(job, old.claim, old.ready + jump, slack, yielding))


def bring_forward(cluster: Cluster) -> None:
    """Runs end early, so a hold may have a better set of nodes than when it was made."""
    for hold in list(cluster.holds):
        better = plan_hold(cluster, Bid(hold.job, hold.claim), before=hold.ready)
        if better and better.ready < hold.ready:
            cluster.drop_hold(hold)
            cluster.add_hold(better)
