/*-------------------------------------------------------------------------
 *
 * spans.c
 *	  Sets of messages, named by their transaction's id and their place in it.
 *
 * An entry that is sent directly carries the set of its messages, as its tag,
 * and a checkpoint carries the set that has been sent of unfinished rows.  Both
 * outlive upgrades, so every later release has to read this, for each
 * transaction:
 *
 * 	16 bytes id,
 * 	for each span: its count, and its distance from the end of the one before,
 * 	0
 *
 * The numbers are Protobuf's varints.
 *
 *-------------------------------------------------------------------------
 */
#include <stdlib.h>
#include <string.h>

#include "wire/assertions.h"
#include "wire/spans.h"

/* No index is larger, so that no sum of two numbers can overflow. */
#define MAX_INDEX (UINT64_C(1) << 62)

#define FEWEST_TO_SORT 1024

static Span *
spans_of(const SpanSet *set)
{
	return (Span *) set->spans.data;
}

static uint64_t
end_of(const Span *span)
{
	return span->first + span->count;
}

static bool
has_id(const Span *span, const uint8_t id[ID_SIZE])
{
	return memcmp(span->id, id, ID_SIZE) == 0;
}

static int
compare_spans(const void *left, const void *right)
{
	const Span *a = left;
	const Span *b = right;
	int order = memcmp(a->id, b->id, ID_SIZE);

	return order != 0 ? order : (a->first > b->first) - (a->first < b->first);
}

/* Returns false unless "next" begins within "span", or right after it. */
static bool
merge(Span *span, const Span *next)
{
	if (!has_id(span, next->id) || next->first < span->first ||
		next->first > end_of(span))
		return false;
	if (end_of(next) > end_of(span))
		span->count = end_of(next) - span->first;
	return true;
}

/* Of spans that are in order: merge neighbours, and drop the empty. */
static void
compact(SpanSet *set)
{
	Span *spans = spans_of(set);
	size_t n_kept = 0;

	for (size_t i = 0; i < span_set_length(set); i++)
		if (spans[i].count > 0 &&
			(n_kept == 0 || !merge(&spans[n_kept - 1], &spans[i])))
			spans[n_kept++] = spans[i];
	set->spans.len = n_kept * sizeof(Span);
	set->n_sorted = n_kept;
}

void
span_set_sort(SpanSet *set)
{
	if (set->n_sorted == span_set_length(set))
		return;
	qsort(set->spans.data, span_set_length(set), sizeof(Span), compare_spans);
	compact(set);
}

void
span_set_add(SpanSet *set, const Span *span)
{
	size_t length = span_set_length(set);

	if (length > 0 && merge(&spans_of(set)[length - 1], span))
		return;
	buffer_put(&set->spans, span, sizeof(Span));

	/* Sorting merges, and so bounds the memory. */
	if (length >= 2 * set->n_sorted + FEWEST_TO_SORT)
		span_set_sort(set);
}

static void
put_number(ByteBuffer *encoded, uint64_t number)
{
	for (; number >= 0x80; number >>= 7)
		buffer_put_u8(encoded, number | 0x80);
	buffer_put_u8(encoded, number);
}

static uint64_t
take_number(ByteReader *reader)
{
	uint64_t number = 0;

	for (int shift = 0; shift < 63; shift += 7)
	{
		uint8_t byte = reader_u8(reader);

		number |= (uint64_t) (byte & 0x7F) << shift;
		if (byte < 0x80)
			return number;
	}
	reader->failed = true;
	return 0;
}

void
span_set_encode(SpanSet *set, ByteBuffer *encoded)
{
	const Span *spans = spans_of(set);
	uint64_t end = 0;

	span_set_sort(set);
	for (size_t i = 0; i < span_set_length(set); i++)
	{
		if (end == 0)
			buffer_put(encoded, spans[i].id, ID_SIZE);
		put_number(encoded, spans[i].count);
		put_number(encoded, spans[i].first - end);
		end = end_of(&spans[i]);
		if (i + 1 == span_set_length(set) ||
			!has_id(&spans[i], spans[i + 1].id))
			put_number(encoded, end = 0);
	}
}

/* With "set" NULL, this only checks. */
static bool
decode(Bytes encoded, SpanSet *set)
{
	ByteReader reader = {encoded, false};

	while (reader.rest.len > ID_SIZE && !reader.failed)
	{
		Span span;
		uint64_t end = 0;

		reader_copy(&reader, span.id, ID_SIZE);
		while ((span.count = take_number(&reader)) > 0)
		{
			span.first = end + take_number(&reader);
			if (span.first > MAX_INDEX || (end = end_of(&span)) > MAX_INDEX)
				return false;
			if (set != NULL)
				span_set_add(set, &span);
		}
	}
	return !reader.failed && reader.rest.len == 0;
}

bool
spans_are_valid(Bytes encoded)
{
	return decode(encoded, NULL);
}

bool
span_set_add_encoded(SpanSet *set, Bytes encoded)
{
	return spans_are_valid(encoded) && decode(encoded, set);
}

/* The first span that holds this message or a later one; or else the end. */
static size_t
search(const SpanSet *set, const uint8_t id[ID_SIZE], uint64_t index)
{
	size_t low = 0;
	size_t high = span_set_length(set);

	Assert(set->n_sorted == high);
	while (low < high)
	{
		size_t middle = low + (high - low) / 2;
		const Span *span = &spans_of(set)[middle];
		int order = memcmp(span->id, id, ID_SIZE);

		if (order < 0 || (order == 0 && end_of(span) <= index))
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static bool
is_of(const SpanSet *set, size_t i, const uint8_t id[ID_SIZE])
{
	return i < span_set_length(set) && has_id(&spans_of(set)[i], id);
}

bool
span_set_contains(const SpanSet *set, const uint8_t id[ID_SIZE], uint64_t index)
{
	size_t i = search(set, id, index);

	return is_of(set, i, id) && spans_of(set)[i].first <= index;
}

uint64_t
span_set_count(const SpanSet *set, const uint8_t id[ID_SIZE])
{
	uint64_t count = 0;

	for (size_t i = search(set, id, 0); is_of(set, i, id); i++)
		count += spans_of(set)[i].count;
	return count;
}

void
span_set_put_ids(const SpanSet *set, ByteBuffer *ids)
{
	Assert(set->n_sorted == span_set_length(set));
	for (size_t i = 0; i < span_set_length(set); i++)
		if (!is_of(set, i + 1, spans_of(set)[i].id))
			buffer_put(ids, spans_of(set)[i].id, ID_SIZE);
}

void
span_set_remove(SpanSet *set, Bytes ids)
{
	span_set_sort(set);
	for (size_t offset = 0; offset < ids.len; offset += ID_SIZE)
		for (size_t i = search(set, ids.data + offset, 0);
			 is_of(set, i, ids.data + offset); i++)
			spans_of(set)[i].count = 0;
	compact(set);
}

void
span_set_clear(SpanSet *set)
{
	set->spans.len = set->n_sorted = 0;
}
