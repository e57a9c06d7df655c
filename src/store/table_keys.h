/*-------------------------------------------------------------------------
 *
 * table_keys.h
 *	  Finding the keys of users' tables, and writing SQL that compares them.
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORE_TABLE_KEYS_H
#define STORE_TABLE_KEYS_H

#include "nodes/pg_list.h"
#include "utils/rel.h"

/* These return the names of columns, or NIL.  The key may be deferrable. */
extern List *primary_key_of(Relation table);

/* The primary key, or else a unique index of columns that are not null. */
extern List *unique_key_of(Relation table, bool *is_deferrable);

/* Qualified and quoted; with ONLY, unless it is partitioned. */
extern char *table_in_sql(Relation table, bool with_only);

/* The column's type without its domains or its modifier, as SQL. */
extern char *plain_type_of(Form_pg_attribute column);

/* Such as "OPERATOR(pg_catalog.=)", of the type's default B-tree class. */
extern char *equality_of(Form_pg_attribute column);

/*
 * The table and all its partitions, which are locked.  The children of plain
 * inheritance are tables of their own.
 */
extern List *table_with_partitions(Oid table, LOCKMODE mode);

/* Of a column that is not a system column; or InvalidAttrNumber. */
extern AttrNumber column_number(Oid table, const char *name);

/* Raises an error if there is none. */
extern Form_pg_attribute column_by_name(Relation table, const char *name);

/* A virtual generated column has no value in a trigger's rows. */
static inline bool
column_is_stored(Form_pg_attribute column)
{
	return !column->attisdropped &&
		   (column->attgenerated == '\0' ||
			column->attgenerated == ATTRIBUTE_GENERATED_STORED);
}

#endif /* STORE_TABLE_KEYS_H */
