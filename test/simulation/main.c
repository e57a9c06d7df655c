/*-------------------------------------------------------------------------
 *
 * main.c
 *	  The simulation's tests, and its command line.
 *
 * The first test runs the machine as it is.  Each of the others plants a bug,
 * and passes if some schedule then ends in the violation that the bug should
 * cause; or, where a second defence covers it, if none does.
 *
 *-------------------------------------------------------------------------
 */
#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include "simulation/faults.h"
#include "simulation/plants.h"
#include "simulation/schedule.h"
#include "simulation/totals.h"

#define DEFAULT_SCHEDULES 10000
#define MAX_FAILURES_SHOWN 50

/* Many times what the best hidden of the planted bugs takes to find. */
#define MAX_SCHEDULES_TO_CATCH 200000
#define SCHEDULES_TO_FIND_HARMLESS 2000

#define ANY_VIOLATION UINT64_MAX
#define DIRECT .modes = MODES_DIRECT
#define ACKS .modes = MODES_ANY, .focus = FOCUS_ACKS
#define CHANGING .modes = MODES_CHANGING
#define ORPHANS_IGNORED                                                        \
	(PLANT_BIT(PLANT_NO_REOPENING) | PLANT_BIT(PLANT_NO_ABORT))

typedef struct Trial
{
	const char *name;
	PlantSet plants;
	Violation symptom;

	/* Where another defence covers the bug: what must never come of it. */
	uint64_t ruled_out;
	Focus focus;
	Modes modes;
	uint64_t likely_seed; /* to try first, if the search would be long */
} Trial;

static const Trial trials[] = {
	{"no-witness", PLANT_BIT(PLANT_NO_WITNESS), VIOLATION_DUPLICATED},
	{"resend-in-transaction", PLANT_BIT(PLANT_RESEND), VIOLATION_DUPLICATED},
	{"no-abort", PLANT_BIT(PLANT_NO_ABORT), VIOLATION_BLOCKED},
	{"intent-unawaited", PLANT_BIT(PLANT_INTENT_UNAWAITED), VIOLATION_BLOCKED},

	/*
	 * A plain message overtakes a witness, whose writer then never reads it.
	 * That witness's intent is an orphan, though, so it takes the loss of both
	 * defences to deliver twice, unless a topic moves.  A fenced relay cannot
	 * write its record of receipts, so these are best seen without those.
	 */
	{"plain-sentinel", PLANT_BIT(PLANT_PLAIN_SENTINEL), VIOLATION_WRONG_RELAY,
	 .focus = FOCUS_RIVALS, .likely_seed = 57253},
	{"one-round", PLANT_BIT(PLANT_ONE_ROUND), .ruled_out = ANY_VIOLATION,
	 .focus = FOCUS_NO_RECEIPTS},
	{"orphans-ignored", ORPHANS_IGNORED, .ruled_out = BIT(VIOLATION_DUPLICATED),
	 .focus = FOCUS_NO_RECEIPTS},
	{"plain-sentinel-and-orphans-ignored",
	 PLANT_BIT(PLANT_PLAIN_SENTINEL) | ORPHANS_IGNORED, VIOLATION_DUPLICATED,
	 .focus = FOCUS_RIVALS},
	{"one-round-and-moves", PLANT_BIT(PLANT_ONE_ROUND), VIOLATION_DUPLICATED},
	{"orphans-ignored-and-moves", ORPHANS_IGNORED, VIOLATION_DUPLICATED},

	/* A send lands, and its registration does not. */
	{"registration-unawaited", PLANT_BIT(PLANT_REGISTRATION_UNAWAITED),
	 VIOLATION_BLOCKED},

	/* A send arrives after its transaction has ended. */
	{"receipts-unawaited", PLANT_BIT(PLANT_RECEIPTS_UNAWAITED), VIOLATION_LOST},
	{"abort-without-reopening", PLANT_BIT(PLANT_NO_REOPENING),
	 VIOLATION_PHANTOM},
	{"sending-until-expiry", PLANT_BIT(PLANT_NO_DEADLINE), VIOLATION_PHANTOM},

	/* An ending is never answered. */
	{"refusal-ignored", PLANT_BIT(PLANT_REFUSAL_IGNORED), VIOLATION_UNFINISHED},
	{"silence-is-commit", PLANT_BIT(PLANT_SILENCE_IS_COMMIT), VIOLATION_LOST},
	{"endless-abort", PLANT_BIT(PLANT_ENDLESS_ABORT), VIOLATION_STALLED},

	/* A rival is not told that it has been replaced. */
	{"no-exclusion", PLANT_BIT(PLANT_NO_EXCLUSION), VIOLATION_DUPLICATED},
	{"no-fence", PLANT_BIT(PLANT_NO_FENCE), VIOLATION_STALLED},
	{"successor-ignored", PLANT_BIT(PLANT_SUCCESSOR_IGNORED),
	 VIOLATION_WRONG_RELAY},
	{"no-heartbeat", PLANT_BIT(PLANT_NO_HEARTBEAT), VIOLATION_WRONG_RELAY},

	/* History is missing. */
	{"gap-ignored", PLANT_BIT(PLANT_GAP_IGNORED), VIOLATION_DUPLICATED},
	{"first-bookmark-unflushed", PLANT_BIT(PLANT_FIRST_BOOKMARK_UNFLUSHED),
	 VIOLATION_DUPLICATED},

	/* A stage stays open while others commit. */
	{"overtaking-ignored", PLANT_BIT(PLANT_OVERTAKING_IGNORED),
	 VIOLATION_REORDERED},
	{"bookmark-passes-stage", PLANT_BIT(PLANT_BOOKMARK_PASSES_STAGE),
	 VIOLATION_BLOCKED},

	/* Or a slow delivery does. */
	{"bookmark-passes-delivery", PLANT_BIT(PLANT_BOOKMARK_PASSES_DELIVERY),
	 VIOLATION_BLOCKED},

	/* A commit skips a topic. */
	{"move-unreported", PLANT_BIT(PLANT_MOVE_UNREPORTED), VIOLATION_LOST},
	{"owner-always-stays", PLANT_BIT(PLANT_OWNER_ALWAYS_STAYS), VIOLATION_LOST},
	{"silent-owner-stays", PLANT_BIT(PLANT_SILENT_OWNER_STAYS), VIOLATION_LOST,
	 .focus = FOCUS_MOVES},
	{"no-receipts-record", PLANT_BIT(PLANT_NO_RECEIPTS_RECORD), VIOLATION_LOST},
	{"aborted-is-committed", PLANT_BIT(PLANT_ABORTED_IS_COMMITTED),
	 VIOLATION_LOST},
	{"trimmed-is-aborted", PLANT_BIT(PLANT_TRIMMED_IS_ABORTED),
	 VIOLATION_DUPLICATED},
	{"no-empty-txn", PLANT_BIT(PLANT_NO_EMPTY_TXN), VIOLATION_NEEDLESS_DOUBT},
	{"repair-everywhere", PLANT_BIT(PLANT_REPAIR_EVERYWHERE),
	 VIOLATION_DUPLICATED},
	{"witness-unrepaired", PLANT_BIT(PLANT_WITNESS_UNREPAIRED),
	 VIOLATION_DUPLICATED, .focus = FOCUS_MOVES},
	{"only-witness-counts", PLANT_BIT(PLANT_ONLY_WITNESS_COUNTS),
	 VIOLATION_DUPLICATED},
	{"assumption-unreported", PLANT_BIT(PLANT_ASSUMPTION_UNREPORTED),
	 VIOLATION_LOST},
	{"one-coordinator", PLANT_BIT(PLANT_ONE_COORDINATOR), VIOLATION_STALLED},

	/* A row waits. */
	{"one-topic-blocked", PLANT_BIT(PLANT_ONE_TOPIC_BLOCKED),
	 VIOLATION_REORDERED},
	{"one-at-a-time", PLANT_BIT(PLANT_ONE_AT_A_TIME), VIOLATION_DEPENDENT,
	 .focus = FOCUS_SLOW_TOPIC},
	{"direct-one-at-a-time", PLANT_BIT(PLANT_ONE_AT_A_TIME),
	 VIOLATION_DEPENDENT, DIRECT, .focus = FOCUS_SLOW_TOPIC},

	/* A row joins a delivery. */
	{"joining-unrecorded", PLANT_BIT(PLANT_JOINING_UNRECORDED),
	 VIOLATION_DUPLICATED},
	{"direct-joining-unrecorded", PLANT_BIT(PLANT_JOINING_UNRECORDED),
	 VIOLATION_DUPLICATED, DIRECT},
	{"joining-unanchored", PLANT_BIT(PLANT_JOINING_UNANCHORED),
	 VIOLATION_DUPLICATED, DIRECT, .likely_seed = 87389},

	/* A tagged send is still on its way. */
	{"no-barrier", PLANT_BIT(PLANT_NO_BARRIER), VIOLATION_DUPLICATED, DIRECT},
	{"name-per-epoch", PLANT_BIT(PLANT_NAME_PER_EPOCH), VIOLATION_DUPLICATED,
	 DIRECT, .focus = FOCUS_RIVALS},
	{"direct-resend", PLANT_BIT(PLANT_RESEND), VIOLATION_DUPLICATED, DIRECT},
	{"direct-receipts-unawaited", PLANT_BIT(PLANT_RECEIPTS_UNAWAITED),
	 VIOLATION_LOST, DIRECT},
	{"risky-entry-unawaited", PLANT_BIT(PLANT_RISK_UNAWAITED),
	 VIOLATION_REORDERED, DIRECT},

	/* The evidence is trimmed, or kept for too long. */
	{"no-pin", PLANT_BIT(PLANT_NO_PIN), VIOLATION_NEEDLESS_DOUBT, DIRECT},
	{"no-pin-check", PLANT_BIT(PLANT_NO_PIN_CHECK), VIOLATION_DUPLICATED,
	 DIRECT, .focus = FOCUS_PINS},
	{"pin-checked-first", PLANT_BIT(PLANT_PIN_CHECKED_FIRST),
	 VIOLATION_DUPLICATED, DIRECT, .focus = FOCUS_PINS},
	{"pin-passes-anchor", PLANT_BIT(PLANT_PIN_PASSES_ANCHOR),
	 VIOLATION_NEEDLESS_DOUBT, DIRECT},
	{"pin-row-unflushed", PLANT_BIT(PLANT_PIN_ROW_UNFLUSHED),
	 VIOLATION_PIN_LEFT, DIRECT},
	{"pins-unreleased", PLANT_BIT(PLANT_NO_RELEASE), VIOLATION_PIN_LEFT,
	 DIRECT},
	{"pin-removed-twice", PLANT_BIT(PLANT_PIN_REMOVED_TWICE),
	 VIOLATION_PIN_LEFT, DIRECT, .focus = FOCUS_STOPS},
	{"inherited-unsuspected", PLANT_BIT(PLANT_INHERITED_UNSUSPECTED),
	 VIOLATION_DUPLICATED, DIRECT},

	/* A partition cannot be read. */
	{"silence-is-end", PLANT_BIT(PLANT_SILENCE_IS_END), VIOLATION_DUPLICATED,
	 DIRECT},
	{"unsettled-is-read", PLANT_BIT(PLANT_UNSETTLED_IS_READ),
	 VIOLATION_DUPLICATED, DIRECT},
	{"siblings-not-refused", PLANT_BIT(PLANT_SIBLINGS_NOT_REFUSED),
	 VIOLATION_DUPLICATED, DIRECT},

	/* A checkpoint is missing, or lacks something. */
	{"anchors-unawaited", PLANT_BIT(PLANT_ANCHORS_UNAWAITED),
	 VIOLATION_DUPLICATED, DIRECT},
	{"anchors-moved-early", PLANT_BIT(PLANT_ANCHORS_MOVED_EARLY),
	 VIOLATION_NEEDLESS_DOUBT, DIRECT},
	{"new-producer-unanchored", PLANT_BIT(PLANT_NEW_PRODUCER_UNANCHORED),
	 VIOLATION_DUPLICATED, DIRECT, .focus = FOCUS_NAMES},
	{"spans-unrecorded", PLANT_BIT(PLANT_SPANS_UNRECORDED),
	 VIOLATION_DUPLICATED, DIRECT},
	{"direct-gap-ignored", PLANT_BIT(PLANT_GAP_IGNORED), VIOLATION_DUPLICATED,
	 DIRECT},

	/* The mode changes with something unfinished. */
	{"spans-not-carried", PLANT_BIT(PLANT_SPANS_NOT_CARRIED),
	 VIOLATION_DUPLICATED, CHANGING},
	{"anchors-not-carried", PLANT_BIT(PLANT_ANCHORS_NOT_CARRIED),
	 VIOLATION_DUPLICATED, CHANGING},
	{"orphans-not-carried", PLANT_BIT(PLANT_ORPHANS_NOT_CARRIED),
	 VIOLATION_BLOCKED, CHANGING},
	{"bookmark-passes-spans", PLANT_BIT(PLANT_BOOKMARK_PASSES_SPANS),
	 VIOLATION_DUPLICATED, CHANGING},

	/* The broker hears too soon, or too much. */
	{"standby-unawaited", PLANT_BIT(PLANT_STANDBY_UNAWAITED),
	 VIOLATION_EARLY_ACK, ACKS},
	{"delivery-before-standby", PLANT_BIT(PLANT_STANDBY_UNAWAITED),
	 VIOLATION_EARLY_DELIVERY},
	{"commit-unflushed", PLANT_BIT(PLANT_COMMIT_UNFLUSHED), VIOLATION_EARLY_ACK,
	 ACKS},
	{"batch-for-member", PLANT_BIT(PLANT_BATCH_FOR_MEMBER),
	 VIOLATION_UNCLAIMED_ACK, ACKS},

	/* It never hears of a claim. */
	{"ack-failure-ignored", PLANT_BIT(PLANT_ACK_FAILURE_IGNORED),
	 VIOLATION_UNACKNOWLEDGED, ACKS},
	{"row-acks-dropped", PLANT_BIT(PLANT_ROW_ACKS_DROPPED),
	 VIOLATION_UNACKNOWLEDGED, ACKS},
	{"inbox-unread", PLANT_BIT(PLANT_INBOX_UNREAD), VIOLATION_UNACKNOWLEDGED,
	 ACKS},
	{"discard-unchecked", PLANT_BIT(PLANT_DISCARD_UNCHECKED),
	 VIOLATION_UNACKNOWLEDGED, ACKS},
};

/* Schedules too rare for the default run to come upon. */
static const uint64_t rare_seeds[] = {
	15486, /* a blocked row's retry is due before its group is given up */
};

static const char *program;
static const Trial *trial; /* NULL while nothing is planted */
static uint64_t seed;

#ifdef __SANITIZE_ADDRESS__
/* Still the memory of many schedules; the default costs page faults. */
const char *
__asan_default_options(void)
{
	return "quarantine_size_mb=16";
}
#endif

static void
out_of_memory(size_t size)
{
	abort();
}

/* NOLINTBEGIN(bugprone-signal-handler): the process is ending anyway */
static void
print_how_to_replay(void)
{
	printf("# to replay: %s --replay %" PRIu64 "%s%s\n", program, seed,
		   trial ? " --plant " : "", trial ? trial->name : "");
	fflush(stdout);
}

/* After a failed assertion, which has called abort(). */
static void
on_abort(int signal_number)
{
	print_how_to_replay();
}
/* NOLINTEND(bugprone-signal-handler) */

static void
print_violations(uint64_t violations)
{
	for (int i = 0; i < N_VIOLATIONS; i++)
	{
		if (violations & BIT(i))
			printf("# seed %" PRIu64 " ends in %s\n", seed, violation_names[i]);
	}
}

static void
plant(const Trial *chosen)
{
	trial = chosen;
	planted = chosen->plants;
	faults_focus = chosen->focus;
	faults_modes = chosen->modes;
}

static bool
finds_none(uint64_t violations, uint64_t first_seed, uint64_t n_schedules)
{
	uint64_t n_delivered = totals[TOTAL_DELIVERED];
	int n_failures = 0;

	for (seed = first_seed; seed - first_seed < n_schedules; seed++)
	{
		Outcome outcome = schedule_run(seed, false);

		if (outcome.violations & violations)
		{
			print_violations(outcome.violations);
			print_how_to_replay();
			if (++n_failures == MAX_FAILURES_SHOWN)
				break;
		}
		totals[TOTAL_DELIVERED] += outcome.n_delivered;
	}
	return n_failures == 0 && totals[TOTAL_DELIVERED] > n_delivered;
}

/* Each job is a process, and takes an equal run of the seeds. */
static bool
jobs_find_none(uint64_t first_seed, uint64_t n_schedules, uint64_t n_jobs)
{
	uint64_t *sums = mmap(NULL, sizeof(totals), PROT_READ | PROT_WRITE,
						  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	bool passed = sums != MAP_FAILED;
	int status;

	for (uint64_t job = 0; passed && job < n_jobs; job++)
	{
		uint64_t from = n_schedules * job / n_jobs;
		uint64_t to = n_schedules * (job + 1) / n_jobs;
		pid_t child = fork();

		if (child == 0)
		{
			passed = finds_none(ANY_VIOLATION, first_seed + from, to - from);
			for (int i = 0; i < MAX_TOTALS; i++)
				__atomic_add_fetch(&sums[i], totals[i], __ATOMIC_RELAXED);
			exit(passed ? 0 : 1);
		}
		passed = child > 0;
	}
	while (wait(&status) > 0)
		passed &= status == 0;
	if (sums != MAP_FAILED)
		memcpy(totals, sums, sizeof(totals));
	return passed;
}

static bool
finds_violation(uint64_t first_seed, Violation expected)
{
	seed = trial->likely_seed;
	if (seed != 0 && (schedule_run(seed, false).violations & BIT(expected)))
		return true;
	for (seed = first_seed; seed - first_seed < MAX_SCHEDULES_TO_CATCH; seed++)
	{
		if (schedule_run(seed, false).violations & BIT(expected))
			return true;
	}
	return false;
}

static const char *
status(bool passed)
{
	return passed ? "ok" : "not ok";
}

/* This and the next report in the Test Anything Protocol. */
static bool
run_trial(int number, uint64_t first_seed)
{
	const char *symptom = violation_names[trial->symptom];
	bool passed = trial->ruled_out != 0
					  ? finds_none(trial->ruled_out, first_seed,
								   SCHEDULES_TO_FIND_HARMLESS)
					  : finds_violation(first_seed, trial->symptom);

	printf("%s %d - planted %s: ", status(passed), number, trial->name);
	if (trial->ruled_out != 0)
		printf("covered by another defence\n");
	else if (passed)
		printf("%s, at seed %" PRIu64 "\n", symptom, seed);
	else
		printf("no schedule ends in %s\n", symptom);
	return passed;
}

static bool
rare_schedules_pass(void)
{
	bool passed = true;

	for (int i = 0; i < COUNT_OF(rare_seeds); i++)
		passed &= finds_none(ANY_VIOLATION, rare_seeds[i], 1);
	return passed;
}

static bool
run_tests(uint64_t first_seed, uint64_t n_schedules, uint64_t n_jobs)
{
	bool all_passed = jobs_find_none(first_seed, n_schedules, n_jobs) &&
					  faults_have_all_struck() && totals_are_all_positive();

	totals_print();
	faults_print_totals();
	all_passed &= rare_schedules_pass();
	printf("%s 1 - %" PRIu64 " schedules from seed %" PRIu64
		   ", with every kind of fault\n",
		   status(all_passed), n_schedules, first_seed);

	for (int i = 0; i < COUNT_OF(trials); i++)
	{
		plant(&trials[i]);
		all_passed &= run_trial(i + 2, first_seed);
	}
	printf("1..%d\n", COUNT_OF(trials) + 1);
	return all_passed;
}

static bool
replay(void)
{
	Outcome outcome = schedule_run(seed, true);

	print_violations(outcome.violations);
	return outcome.violations == 0;
}

static _Noreturn void
usage(void)
{
	fprintf(
		stderr,
		"usage: %s [--schedules N] [--seed FIRST] [--jobs N]\n       %s --plant BUG [--seed FIRST]\n       %s --replay SEED [--plant BUG]\n\nbugs:\n",
		program, program, program);
	for (int i = 0; i < COUNT_OF(trials); i++)
		fprintf(stderr, "  %s\n", trials[i].name);
	exit(2);
}

static uint64_t
parse_number(const char *text)
{
	if (text[0] == '\0' || text[strspn(text, "0123456789")] != '\0')
		usage();
	return strtoull(text, NULL, 10);
}

static const Trial *
parse_trial(const char *name)
{
	for (int i = 0; i < COUNT_OF(trials); i++)
	{
		if (strcmp(trials[i].name, name) == 0)
			return &trials[i];
	}
	usage();
}

int
main(int argc, char **argv)
{
	static const struct option options[] = {
		{"schedules", required_argument, NULL, 'n'},
		{"seed", required_argument, NULL, 's'},
		{"jobs", required_argument, NULL, 'j'},
		{"replay", required_argument, NULL, 'r'},
		{"plant", required_argument, NULL, 'p'},
		{0}};
	uint64_t n_schedules = DEFAULT_SCHEDULES;
	uint64_t n_jobs = 1;
	bool is_replay = false;
	int option;

	program = argv[0];
	seed = 1;
	while ((option = getopt_long(argc, argv, "", options, NULL)) != -1)
	{
		if (option == 'n')
			n_schedules = parse_number(optarg);
		else if (option == 'j')
			n_jobs = parse_number(optarg);
		else if (option == 's' || option == 'r')
			seed = parse_number(optarg);
		else if (option == 'p')
			plant(parse_trial(optarg));
		else
			usage();
		is_replay |= option == 'r';
	}
	if (optind < argc || n_jobs == 0 || n_jobs > n_schedules)
		usage();

	setvbuf(stdout, NULL, _IOLBF, 0);
	wire_set_out_of_memory_handler(out_of_memory);
	signal(SIGABRT, on_abort);
#ifdef __SANITIZE_ADDRESS__
	__sanitizer_set_death_callback(print_how_to_replay);
#endif
	if (trial != NULL && !is_replay)
		return run_trial(1, seed) ? 0 : 1;
	return (is_replay ? replay() : run_tests(seed, n_schedules, n_jobs)) ? 0
																		 : 1;
}
