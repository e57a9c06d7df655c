/*-------------------------------------------------------------------------
 *
 * layout.h
 *	  The columns that a published table's events have.
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORE_LAYOUT_H
#define STORE_LAYOUT_H

#include "nodes/pg_list.h"
#include "utils/timestamp.h"

/* Of each event: its layout, and when its table was last truncated. */
#define LAYOUT_PROPERTY "pg_pulsar.layout"
#define TRUNCATED_PROPERTY "pg_pulsar.truncated_at"

typedef struct LayoutColumn
{
	int id; /* lasts through renames and dumps, and is not used again */
	const char *name;
	const char *type; /* as SQL writes it */
} LayoutColumn;

typedef struct Layout
{
	int64 since; /* Unix microseconds; a later layout has a greater one */
	List *columns;
} Layout;

/* JSON, in the database's encoding. */
extern char *layout_format(const Layout *layout);

/* Returns false, and gives an empty one, if it is malformed. */
extern bool layout_parse(const char *text, Layout *layout);

/* These return NULL if there is none. */
extern LayoutColumn *layout_find_name(const Layout *layout, const char *name);
extern LayoutColumn *layout_find_id(const Layout *layout, int id);

/* The present time as such a count, or else one more than the last. */
extern int64 unix_us_after(int64 last);

#endif /* STORE_LAYOUT_H */
