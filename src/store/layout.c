/*-------------------------------------------------------------------------
 *
 * layout.c
 *	  The columns that a published table's events have.
 *
 * The publication stores its layout, each event carries it, and a sink keeps
 * the latest that it has seen.  It is JSON, with an id, a name and a type for
 * each column:
 *
 * 	{"since": 1700000000000000, "columns": [[1, "id", "bigint"], ...]}
 *
 * Events of several layouts may come in any order, from several partitions. The
 * ids tell a sink what an older event's columns are called now.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "utils/json.h"

#include "codec/json_text.h"
#include "convert.h"
#include "store/layout.h"

char *
layout_format(const Layout *layout)
{
	StringInfoData text;
	ListCell *cell;

	initStringInfo(&text);
	appendStringInfo(&text, "{\"since\":" INT64_FORMAT ",\"columns\":[",
					 layout->since);
	foreach(cell, layout->columns)
	{
		const LayoutColumn *column = lfirst(cell);

		appendStringInfo(&text, "%s[%d,",
						 foreach_current_index(cell) > 0 ? "," : "",
						 column->id);
		escape_json(&text, column->name);
		appendStringInfoChar(&text, ',');
		escape_json(&text, column->type);
		appendStringInfoChar(&text, ']');
	}
	appendStringInfoString(&text, "]}");
	return text.data;
}

static LayoutColumn *
parse_column(const JsonbValue *json)
{
	LayoutColumn *column = palloc(sizeof(LayoutColumn));
	JsonbValue *parts[3];
	int64 id;

	if (!is_array(json) || container_size(json) < lengthof(parts))
		return NULL;
	for (int i = 0; i < lengthof(parts); i++)
		parts[i] = getIthJsonbValueFromContainer(json->val.binary.data, i);
	if (!value_to_integer(parts[0], 1, PG_INT32_MAX, &id) ||
		!is_string(parts[1]) || !is_string(parts[2]))
		return NULL;
	*column = (LayoutColumn){id, string_copy(parts[1]), string_copy(parts[2])};
	return column;
}

bool
layout_parse(const char *text, Layout *layout)
{
	Jsonb *json = json_try_parse(bytes_from_string(utf8_from_cstring(text)));
	const JsonbValue *root = json ? root_value(json) : NULL;
	const JsonbValue *columns = find_member(root, "columns");
	Layout parsed = {0};
	JsonbIterator *iterator;
	JsonbValue element;

	*layout = parsed;
	if (!is_array(columns) ||
		container_size(columns) > MaxHeapAttributeNumber ||
		!value_to_integer(find_member(root, "since"), 1, PG_INT64_MAX,
						  &parsed.since))
		return false;
	for (iterator = iterate(columns); next_element(&iterator, &element);)
	{
		parsed.columns = lappend(parsed.columns, parse_column(&element));
		if (llast(parsed.columns) == NULL)
			return false;
	}
	*layout = parsed;
	return true;
}

LayoutColumn *
layout_find_name(const Layout *layout, const char *name)
{
	ListCell *cell;

	foreach(cell, layout->columns)
		if (strcmp(((LayoutColumn *) lfirst(cell))->name, name) == 0)
			return lfirst(cell);
	return NULL;
}

LayoutColumn *
layout_find_id(const Layout *layout, int id)
{
	ListCell *cell;

	foreach(cell, layout->columns)
		if (((LayoutColumn *) lfirst(cell))->id == id)
			return lfirst(cell);
	return NULL;
}

int64
unix_us_after(int64 last)
{
	int64 now = GetCurrentTimestamp() - timestamp_from_unix_ms(0);

	return Max(now, last + 1);
}
