/*-------------------------------------------------------------------------
 *
 * definition.h
 *	  Bringing a publication up to date with its table.
 *
 *-------------------------------------------------------------------------
 */
#ifndef PUBLISH_DEFINITION_H
#define PUBLISH_DEFINITION_H

#include "utils/rel.h"

#include "store/publications.h"

/* What a statement has done that the catalogs do not show afterwards. */
typedef struct ColumnChanges
{
	List *dropped;		  /* names, which new columns may have again */
	List *rewritten;	  /* names of those that may have other values */
	const char *old_name; /* of one that was renamed; or NULL */
	const char *new_name;
} ColumnChanges;

/* What readers need, in the order of its cost. */
typedef enum Remedy
{
	REMEDY_NONE,
	REMEDY_SNAPSHOT,
	REMEDY_ANEW
} Remedy;

/* Add a column to its layout, unless it is there. */
extern void publication_add_column(TablePublication *publication,
								   Form_pg_attribute column);

/* Change its layout and its key, in memory. */
extern Remedy publication_adapt(TablePublication *publication, Relation table,
								const ColumnChanges *changes);

/* Why its changes are not being sent; or NULL. */
extern const char *publication_problem(const TablePublication *publication,
									   Relation table);

/* Store it, and do what its readers need.  The caller has locked it. */
extern void publication_apply(TablePublication *publication, Relation table,
							  Remedy remedy);

#endif /* PUBLISH_DEFINITION_H */
