/*-------------------------------------------------------------------------
 *
 * world.c
 *	  What one schedule shares: the clock, chance, memory and the findings.
 *
 * Everything that happens is a step on one agenda, and every choice comes from
 * one generator, so a seed determines a schedule.
 *
 *-------------------------------------------------------------------------
 */
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "simulation/world.h"
#include "wire/assertions.h"

#define SERIAL_BITS 26

typedef struct Appointment
{
	uint64_t order; /* its time, and then a serial number */
	Step step;
	void *arg;
} Appointment;

World world;

const char *const violation_names[N_VIOLATIONS] = {
	[VIOLATION_LOST] = "a lost message",
	[VIOLATION_DUPLICATED] = "a duplicate",
	[VIOLATION_PHANTOM] = "a phantom message",
	[VIOLATION_REORDERED] = "messages out of order",
	[VIOLATION_BLOCKED] = "a blocked topic",
	[VIOLATION_STALLED] = "a stall",
	[VIOLATION_UNFINISHED] = "a transaction that can never finish",
	[VIOLATION_NEEDLESS_DOUBT] = "needless doubt",
	[VIOLATION_WRONG_RELAY] = "the wrong relay running",
	[VIOLATION_PIN_LEFT] = "a pin that is left behind",
	[VIOLATION_UNCLAIMED_ACK] = "an acknowledgement without a claim",
	[VIOLATION_EARLY_ACK] = "an acknowledgement before its claim is durable",
	[VIOLATION_EARLY_DELIVERY] = "a delivery before its row is durable",
	[VIOLATION_UNACKNOWLEDGED] = "a claim that is never acknowledged",
	[VIOLATION_DEPENDENT] = "a row that waits for another topic",
};

static ByteBuffer agenda; /* a binary heap of Appointment */

/* Appointments that are all equally far ahead, and so come in order. */
typedef struct Line
{
	ByteBuffer appointments;
	size_t passed; /* in bytes */
} Line;

/* These would be most of that heap. */
static Line deadlines;
static Line immediates;

static uint32_t n_appointments;
static uint64_t generator;

void
world_reset(uint64_t seed, bool is_tracing)
{
	arena_free(&world.arena);
	world = (World){
		.is_tracing = is_tracing, .is_stormy = true, .lingers = seed % 3 != 0};
	agenda.len = 0;
	deadlines.appointments.len = deadlines.passed = 0;
	immediates.appointments.len = immediates.passed = 0;
	n_appointments = 0;
	generator = seed;
}

void *
world_alloc0(size_t size)
{
	return memset(arena_alloc(&world.arena, size), 0, size);
}

static bool
is_earlier(const Appointment *a, const Appointment *b)
{
	return a->order < b->order;
}

void
world_after(uint64_t delay_ms, Step step, void *arg)
{
	Appointment added = {
		(world.now + delay_ms) << SERIAL_BITS | n_appointments++, step, arg};
	size_t slot = agenda.len / sizeof(Appointment);
	Appointment *heap;

	Assert(world.now + delay_ms <= UINT64_MAX >> SERIAL_BITS);
	Assert(n_appointments < BIT(SERIAL_BITS));
	if (delay_ms == 0 || delay_ms == PATIENCE_MS)
	{
		Line *line = delay_ms == 0 ? &immediates : &deadlines;

		*(Appointment *) buffer_extend(&line->appointments,
									   sizeof(Appointment)) = added;
		return;
	}
	buffer_extend(&agenda, sizeof(Appointment));
	heap = (Appointment *) agenda.data;
	for (; slot > 0 && is_earlier(&added, &heap[(slot - 1) / 2]);
		 slot = (slot - 1) / 2)
		heap[slot] = heap[(slot - 1) / 2];
	heap[slot] = added;
}

static Appointment
take_from_heap(void)
{
	Appointment *heap = (Appointment *) agenda.data;
	size_t last = agenda.len / sizeof(Appointment) - 1;
	Appointment due = heap[0];
	size_t slot = 0;

	for (size_t child = 1; child < last; child = 2 * slot + 1)
	{
		child += child + 1 < last && is_earlier(&heap[child + 1], &heap[child]);
		if (is_earlier(&heap[last], &heap[child]))
			break;
		heap[slot] = heap[child];
		slot = child;
	}
	heap[slot] = heap[last];
	agenda.len -= sizeof(Appointment);
	return due;
}

static uint64_t
next_order(const Line *line)
{
	return line->passed < line->appointments.len
			   ? ((Appointment *) (line->appointments.data + line->passed))
					 ->order
			   : UINT64_MAX;
}

static Appointment
take_from_line(Line *line)
{
	Appointment due = *(Appointment *) (line->appointments.data + line->passed);

	line->passed += sizeof(Appointment);
	if (line->passed == line->appointments.len)
		line->passed = line->appointments.len = 0;
	return due;
}

void
world_step(void)
{
	Line *line = next_order(&immediates) < next_order(&deadlines) ? &immediates
																  : &deadlines;
	Appointment due = next_order(line) < ((Appointment *) agenda.data)->order
						  ? take_from_line(line)
						  : take_from_heap();

	world.now = due.order >> SERIAL_BITS;
	due.step(due.arg);
}

/* SplitMix64, for which neighbouring seeds are as good as any. */
uint64_t
draw(void)
{
	uint64_t z = generator += UINT64_C(0x9E3779B97F4A7C15);

	z = (z ^ (z >> 30)) * UINT64_C(0xBF58476D1CE4E5B9);
	z = (z ^ (z >> 27)) * UINT64_C(0x94D049BB133111EB);
	return z ^ (z >> 31);
}

/* Scaling is several times faster than a remainder. */
static uint64_t
draw_below(uint64_t limit)
{
	return (draw() >> 32) * limit >> 32;
}

uint64_t
draw_between(uint64_t low, uint64_t high)
{
	return low + draw_below(high - low + 1);
}

bool
mishap(uint32_t odds)
{
	return world.is_stormy && odds != 0 && draw_below(odds) == 0;
}

uint64_t
draw_delay(uint64_t max_ms)
{
	return draw_between(0, max_ms >> draw_between(0, 7));
}

void
world_print(const char *format, ...)
{
	va_list arguments;

	printf("%7" PRIu64 "  ", world.now);
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	putchar('\n');
}
