/*-------------------------------------------------------------------------
 *
 * value_type.h
 *	  What is needed to convert the values of a column.
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORE_VALUE_TYPE_H
#define STORE_VALUE_TYPE_H

#include "fmgr.h"

typedef struct ValueType
{
	Oid oid; /* not a domain */
	int32 typmod;
	const char *name;
	FmgrInfo output;

	/* Of an array. */
	struct ValueType *element;
	int16 element_len;
	bool element_is_by_value;
	char element_align;
	char element_delimiter;
} ValueType;

extern void value_type_init(ValueType *type, Oid oid, int32 typmod);

/* The types of extensions are known by their names. */
static inline bool
value_type_is_named(const ValueType *type, const char *name)
{
	return strcmp(type->name, name) == 0;
}

extern char *value_text(ValueType *type, Datum value);

#endif /* STORE_VALUE_TYPE_H */
