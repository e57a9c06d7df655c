/*-------------------------------------------------------------------------
 *
 * sink.c
 *	  Applying a batch of messages to a table.
 *
 * The events of a key come in order, but those of different keys do not.  So
 * each event of a published table says what its table was like:
 *
 * - When it was last truncated.  The first event with a later time empties the
 *   sink's table, and from then on those with an earlier one are skipped.
 * - Its layout.  An older event's fields go to the columns as they are called
 *   now.  One with a type that has changed is skipped, since a snapshot
 *   follows that.
 *
 * The sink stores the latest of both.  A worker that changes them has the sink
 * locked exclusively, and any other that applies rows has it locked for
 * sharing.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timeout.h"

#include "codec/json_text.h"
#include "consumer/debezium_text.h"
#include "consumer/sink.h"
#include "consumer/sink_ddl.h"
#include "consumer/sink_event.h"
#include "consumer/sink_table.h"
#include "convert.h"
#include "ipc/relays.h"
#include "settings.h"
#include "store/table_keys.h"
#include "xact/flags.h"

#define NO_COLUMN (-1)

/* Where the field at some place in a row went, the last time. */
typedef struct KnownField
{
	Bytes name;
	const Layout *layout;
	int column;
} KnownField;

typedef struct Applying
{
	Sink *sink;
	SinkTable *table;
	const char *why_not_added;
	KnownField known[256];

	/* Of the last layout that was compared with the sink's. */
	const Layout *compared;
	bool has_old_types;
} Applying;

/* The column for want of which the last batch has failed; or "". */
static char awaited_column[NAMEDATALEN];
static OnNewColumn failed_with;

/* With these, text means the same value in every database. */
static const char *const input_settings[] = {
	"DateStyle",   "ISO",	  "IntervalStyle",		"postgres",
	"lc_monetary", "C",		  "array_nulls",		"on",
	"xmloption",   "content", "extra_float_digits", "1",
	NULL};

/* ---- From fields to columns ---- */

static int
column_named(const Applying *applying, const char *name)
{
	AttrNumber number = column_number(applying->sink->relation, name);

	return number > 0 ? number - 1 : NO_COLUMN;
}

static void
await_column(const Applying *applying, const char *name,
			 const LayoutColumn *source)
{
	const char *table = table_in_sql(applying->table->relation, false);
	const char *remedy = "add the column, and the sink goes on";

	if (applying->why_not_added != NULL)
		remedy = psprintf("%s (it could not be added: %s)", remedy,
						  applying->why_not_added);
	else if (source != NULL)
		remedy = psprintf(
			"add the column, of type %s, or rename one to it, and the sink goes on",
			source->type);

	/* One that no table can have is only a bad message. */
	if (name[0] != '\0' && strlen(name) < NAMEDATALEN)
		strlcpy(awaited_column, name, NAMEDATALEN);
	failed_with = applying->sink->on_new_column;
	ereport(
		ERROR,
		(errcode(ERRCODE_UNDEFINED_COLUMN),
		 errmsg(
			 "table %s has no column \"%.*s\": %s; or call pulsar.create_sink() with another on_new_column",
			 table, pg_mbcliplen(name, strlen(name), NAMEDATALEN), name,
			 remedy)));
}

/* An older event's column may have been renamed since, or dropped. */
static int
find_column(const Applying *applying, const SinkEvent *event, const char *field)
{
	const Layout *latest = &applying->sink->layout;
	const LayoutColumn *then =
		event->layout ? layout_find_name(event->layout, field) : NULL;
	const LayoutColumn *now = then && event->layout->since < latest->since
								  ? layout_find_id(latest, then->id)
								  : then;
	const char *name = now ? now->name : field;
	int column = then && !now ? NO_COLUMN : column_named(applying, name);

	if (column == NO_COLUMN && now != then &&
		layout_find_name(latest, field) == NULL)
		column = column_named(applying, field);
	if (column == NO_COLUMN && (now || !then) && event->kind == EVENT_WRITE &&
		applying->sink->on_new_column != NEW_COLUMN_IGNORE)
		await_column(applying, name, now);
	return column;
}

static int
column_of_field(Applying *applying, const SinkEvent *event,
				const JsonbValue *name, int place)
{
	KnownField *known = &applying->known[place % lengthof(applying->known)];
	int column;

	if (known->name.data != NULL && known->layout == event->layout &&
		bytes_equal(known->name, string_bytes(name)))
		return known->column;
	column = find_column(applying, event, string_copy(name));
	if (column != NO_COLUMN || event->kind == EVENT_WRITE)

	{
		MemoryContext caller = MemoryContextSwitchTo(applying->table->memory);

		*known =
			(KnownField){bytes_copy(string_bytes(name)), event->layout, column};
		MemoryContextSwitchTo(caller);
	}
	return column;
}

static void
take_fields(Applying *applying, const SinkEvent *event, Fields fields,
			RowChange *change)
{
	for (int place = 0; place < fields.n_pairs; place++)
	{
		const JsonbPair *field = &fields.pairs[place];
		int i = column_of_field(applying, event, &field->key, place);
		const SinkColumn *column =
			i == NO_COLUMN ? NULL : &applying->table->columns[i];

		CHECK_FOR_INTERRUPTS();
		if (column == NULL || (change->deletes && !column->is_key) ||
			(event->may_be_unavailable && !column->is_key &&
			 debezium_is_unavailable(&field->value)))
			continue;
		change->has_column[i] = true;
		change->texts[i] = event->make_text(&column->type, &field->value);
	}
}

/* Returns the name of a column that is missing or null; or NULL. */
static const char *
flaw_in_key(const SinkTable *table, const RowChange *change)
{
	ListCell *cell;

	foreach(cell, table->key)
		if (change->texts[lfirst_int(cell)] == NULL)
			return NameStr(table->columns[lfirst_int(cell)].attribute->attname);
	return NULL;
}

/* It is an object of the key's columns, or the text of the only one. */
static void
take_tombstone_key(Applying *applying, const SinkEvent *event,
				   RowChange *change)
{
	const SinkTable *table = applying->table;
	Jsonb *json = event->tombstone_key[0] == '{'
					  ? json_try_parse(bytes_from_string(
							utf8_from_cstring(event->tombstone_key)))
					  : NULL;

	if (json != NULL)
		take_fields(applying, event, fields_of(root_value(json)), change);
	if (list_length(table->key) == 1 && flaw_in_key(table, change) != NULL)
		change->texts[linitial_int(table->key)] = pstrdup(event->tombstone_key);
}

/* The sink's key need not be the source's, and so may change in an update. */
static void
delete_old_key(Applying *applying, const SinkEvent *event, const RowChange *new)
{
	SinkEvent deletion = *event;
	RowChange *old = row_change_create(applying->table);
	ListCell *cell;

	deletion.kind = EVENT_DELETE;
	old->deletes = true;
	take_fields(applying, &deletion, event->old_row, old);
	foreach(cell, flaw_in_key(applying->table, old) == NULL
					  ? applying->table->key
					  : NIL)
	{
		if (strcmp(old->texts[lfirst_int(cell)],
				   new->texts[lfirst_int(cell)]) != 0)
		{
			sink_table_add(applying->table, old);
			break;
		}
	}
}

static void
add_change(Applying *applying, const SinkEvent *event)
{
	RowChange *change = row_change_create(applying->table);
	const char *missing;

	change->deletes = event->kind == EVENT_DELETE;
	take_fields(applying, event, event->key_fields, change);
	take_fields(applying, event, event->row, change);
	if (event->row.pairs == NULL && event->tombstone_key != NULL)
		take_tombstone_key(applying, event, change);
	if ((missing = flaw_in_key(applying->table, change)) != NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_NOT_NULL_VIOLATION),
			 errmsg(
				 "the message has no value for column \"%s\" of the sink's key",
				 missing)));
	if (event->old_row.pairs != NULL)
		delete_old_key(applying, event, change);
	sink_table_add(applying->table, change);
}

/* ---- What the source has done since an event ---- */

static bool
has_old_types(Applying *applying, const Layout *layout)
{
	const Layout *latest = &applying->sink->layout;
	ListCell *cell;

	if (layout->since >= latest->since || layout == applying->compared)
		return layout == applying->compared && applying->has_old_types;
	applying->compared = layout;
	applying->has_old_types = false;
	foreach(cell, layout->columns)
	{
		const LayoutColumn *then = lfirst(cell);
		const LayoutColumn *now = layout_find_id(latest, then->id);

		applying->has_old_types |=
			now != NULL && strcmp(now->type, then->type) != 0;
	}
	return applying->has_old_types;
}

/* A table that is published a second time starts again from 0. */
static bool
is_outdated(Applying *applying, const SinkEvent *event)
{
	const Sink *sink = applying->sink;

	if (event->layout == NULL || sink->mode == SINK_APPEND)
		return false;
	return (event->truncated_at < sink->truncated_at &&
			event->sent_at <= sink->truncated_at) ||
		   (event->kind == EVENT_WRITE &&
			has_old_types(applying, event->layout));
}

/* The latest of what a batch's events tell of their table. */
typedef struct SourceNews
{
	const Layout *layout; /* or NULL */
	int64 truncated_at;
	bool has_truncate_event;
} SourceNews;

static void
note_event(SourceNews *news, const SinkEvent *event)
{
	if (event->layout != NULL &&
		(news->layout == NULL || event->layout->since > news->layout->since))
		news->layout = event->layout;
	news->truncated_at = Max(news->truncated_at, event->truncated_at);
	news->has_truncate_event |= event->kind == EVENT_TRUNCATE;
}

static bool
is_new_to(const SourceNews *news, const Sink *sink)
{
	return news->layout != NULL && (news->truncated_at > sink->truncated_at ||
									news->layout->since > sink->layout.since ||
									(sink->on_new_column == NEW_COLUMN_ADD &&
									 sink_lacks_columns(sink, &sink->layout)));
}

/* A new sink's table may have been filled after that truncation. */
static bool
calls_for_emptying(const SourceNews *news, const Sink *sink)
{
	return sink->mode == SINK_MIRROR &&
		   news->truncated_at > sink->truncated_at &&
		   (sink->layout.since != 0 || news->truncated_at > sink->created_at ||
			news->has_truncate_event);
}

static void
follow_source(Applying *applying, const SourceNews *news)
{
	Sink *sink = applying->sink;
	const Layout *layout =
		news->layout->since > sink->layout.since ? news->layout : &sink->layout;

	if (calls_for_emptying(news, sink))
	{
		SinkTable *table = sink_table_open(sink);

		sink_table_empty(table);
		sink_table_close(table);
	}
	if (sink->on_new_column == NEW_COLUMN_ADD)
		applying->why_not_added = sink_alter_table(sink, layout);
	sink->truncated_at = Max(sink->truncated_at, news->truncated_at);
	sink->layout = *layout;
	sink_write(sink);
}

static Sink *
read_sink(const ConsumerXact *xact)
{
	Sink *sink = sink_read(&xact->consumer.subscription);

	if (sink == NULL || sink->relation != xact->handler)
		consumer_refuse_turn();
	return sink;
}

/* The work of these steps grows with the table, so only their waits are
 * limited. */
static void
lock_and_follow(Applying *applying, const ConsumerXact *xact,
				const SourceNews *news)
{
	bool is_exclusive = is_new_to(news, applying->sink) ||
						applying->sink->stop_reason[0] != '\0';
	int nest_level;

	sink_lock(&applying->sink->subscription,
			  is_exclusive ? ExclusiveLock : ShareLock);
	applying->sink = read_sink(xact);
	if (!is_exclusive)
		return;
	applying->sink->awaited_column = applying->sink->stop_reason = "";
	if (!is_new_to(news, applying->sink))
	{
		sink_write(applying->sink);
		return;
	}
	nest_level = override_settings((const char *[]){
		"lock_timeout", psprintf("%d", pulsar_handler_timeout_ms), NULL});
	follow_source(applying, news);
	AtEOXact_GUC(true, nest_level);
}

static void
apply_event(Applying *applying, const SinkEvent *event)
{
	if (event->kind == EVENT_TRUNCATE && event->layout == NULL)
		sink_table_empty(applying->table);
	else if (event->kind != EVENT_TRUNCATE && event->kind != EVENT_NONE &&
			 !is_outdated(applying, event))
		add_change(applying, event);
}

void
sink_apply(const ConsumerXact *xact, BatchMessage *first,
		   const BatchMessage *end, BatchMessage **running)
{
	Applying *applying = palloc0(sizeof(Applying));
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext event_memory =
		AllocSetContextCreate(caller, "pg_pulsar event", 64 * 1024, 64 * 1024,
							  ALLOCSET_DEFAULT_MAXSIZE);
	int nest_level = override_settings(input_settings);
	SourceNews news = {0};
	EventReader reader;

	awaited_column[0] = '\0';
	applying->sink = read_sink(xact);
	reader = event_reader_create(xact, applying->sink->mode);
	pgstat_report_activity(STATE_RUNNING,
						   "applying messages to a sink's table");

	MemoryContextSwitchTo(event_memory);
	for (*running = first; *running < end; ++*running)
	{
		SinkEvent event;

		CHECK_FOR_INTERRUPTS();
		if ((*running)->is_done)
			continue;
		event = event_preview(&reader, &(*running)->received);
		note_event(&news, &event);
		MemoryContextReset(event_memory);
	}
	*running = NULL;
	MemoryContextSwitchTo(caller);
	lock_and_follow(applying, xact, &news);

	enable_timeout_after(STATEMENT_TIMEOUT, pulsar_handler_timeout_ms);
	applying->table = sink_table_open(applying->sink);
	for (*running = first; *running < end; ++*running)
	{
		SinkEvent event;

		CHECK_FOR_INTERRUPTS();
		if ((*running)->is_done)
			continue;
		MemoryContextSwitchTo(event_memory);
		event = event_read(&reader, &(*running)->received);
		apply_event(applying, &event);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(event_memory);
	}
	*running = NULL;
	sink_table_close(applying->table);
	disable_timeout(STATEMENT_TIMEOUT, true);
	AtEOXact_GUC(true, nest_level);
}

void
sink_stop_for_column(const ConsumerXact *xact, const ErrorData *error)
{
	Sink *sink;

	if (awaited_column[0] == '\0')
		return;
	sink_lock(&xact->consumer.subscription, ExclusiveLock);
	sink = read_sink(xact);

	/* create_sink() may have been called meanwhile. */
	if (sink->on_new_column == failed_with)
	{
		sink->awaited_column = awaited_column;
		sink->stop_reason = error->message;
		sink_write(sink);
		ereport(LOG, (errcode(error->sqlerrcode),
					  errmsg("sink of subscription \"%s\" has stopped: %s",
							 xact->subscription.name, error->message)));
	}
	xact_post_at_commit(NEWS_CATALOG);
	consumer_xact_commit();
	consumer_refuse_turn();
}
