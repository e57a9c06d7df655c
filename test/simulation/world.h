/*-------------------------------------------------------------------------
 *
 * world.h
 *	  What one schedule shares: the clock, chance, memory and the findings.
 *
 *-------------------------------------------------------------------------
 */
#ifndef SIMULATION_WORLD_H
#define SIMULATION_WORLD_H

#include <stdio.h>

#include "wire/arena.h"

#define COUNT_OF(array) ((int) (sizeof(array) / sizeof((array)[0])))
#define BIT(n) (UINT64_C(1) << (n))
#define NEVER UINT64_MAX

/* From the lowest up.  The set is evaluated once; the body must not break. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define for_each_bit(n, set)                                                   \
	for (uint64_t n##_rest = (set); n##_rest != 0; n##_rest &= n##_rest - 1)   \
		for (int n = __builtin_ctzll(n##_rest); n >= 0; n = -1)
/* NOLINTEND(bugprone-macro-parentheses) */

/* The relay's pulsar.broker_timeout, and the TTL that goes with it. */
#define PATIENCE_MS 2000
#define LOAD_TTL_MS 60000

/*
 * How late a frame, or the news of a closed connection, can be.  The machine
 * relies on there being a bound: it stops sending a quarter of the TTL before
 * expiry, and has no defence against a send that takes longer still.
 */
#define MAX_DELAY_MS 5000

typedef enum Violation
{
	VIOLATION_LOST,
	VIOLATION_DUPLICATED,
	VIOLATION_PHANTOM,
	VIOLATION_REORDERED,
	VIOLATION_BLOCKED,
	VIOLATION_STALLED,
	VIOLATION_UNFINISHED,
	VIOLATION_NEEDLESS_DOUBT,
	VIOLATION_WRONG_RELAY,
	VIOLATION_PIN_LEFT,
	VIOLATION_UNCLAIMED_ACK,
	VIOLATION_EARLY_ACK,
	VIOLATION_EARLY_DELIVERY,
	VIOLATION_UNACKNOWLEDGED,
	VIOLATION_DEPENDENT,
	N_VIOLATIONS
} Violation;

typedef struct World
{
	uint64_t now; /* in milliseconds */
	bool is_tracing;
	bool is_stormy;		 /* faults are still happening */
	uint32_t delay_odds; /* one in so many frames is late; 0 for none */
	uint32_t loss_odds;
	bool is_updated;   /* the extension is, so that its relays write receipts */
	bool is_superuser; /* the relays' login */
	uint64_t forbidden_topics; /* a bit for each that it may not read */
	bool lingers;			   /* as pulsar.max_linger allows by default */
	bool has_coordinators;
	bool has_subscription;
	bool has_size_limit; /* so that the topics refuse large messages */
	bool has_slow_topic; /* topic 0, for the whole storm; nothing else is wrong
						  */
	uint64_t violations; /* a bit for each */
	Arena arena;		 /* lasts as long as the schedule */
} World;

extern World world;
extern const char *const violation_names[N_VIOLATIONS];

extern void world_reset(uint64_t seed, bool is_tracing);
extern void *world_alloc0(size_t size);

/* Steps that are due at the same time run in the order of these calls. */
typedef void (*Step)(void *arg);
extern void world_after(uint64_t delay_ms, Step step, void *arg);

/* Move the clock to the next step, and take it. */
extern void world_step(void);

extern uint64_t draw(void);
extern uint64_t draw_between(uint64_t low, uint64_t high);

/* True one time in "odds"; never if that is 0 or the storm is over. */
extern bool mishap(uint32_t odds);

/* As often short as long, up to "max_ms". */
extern uint64_t draw_delay(uint64_t max_ms);

#define trace(...) (world.is_tracing ? world_print(__VA_ARGS__) : (void) 0)
extern void world_print(const char *format, ...)
	__attribute__((format(printf, 1, 2)));

#define violate(violation, ...)                                                \
	(world.violations |= BIT(violation), trace("VIOLATION: " __VA_ARGS__))

#endif /* SIMULATION_WORLD_H */
