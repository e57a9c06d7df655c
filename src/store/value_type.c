/*-------------------------------------------------------------------------
 *
 * value_type.c
 *	  What is needed to convert the values of a column.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "store/value_type.h"

static char *
bare_type_name(Oid type)
{
	HeapTuple tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type));
	char *name;

	if (tuple == NULL)
		elog(ERROR, "cache lookup failed for type %u", type);
	name = pstrdup(NameStr(((Form_pg_type) GETSTRUCT(tuple))->typname));
	ReleaseSysCache(tuple);
	return name;
}

void
value_type_init(ValueType *type, Oid oid, int32 typmod)
{
	Oid output;
	Oid element;
	Oid unused;
	bool is_varlena;

	check_stack_depth();
	memset(type, 0, sizeof(ValueType));
	type->oid = getBaseTypeAndTypmod(oid, &typmod);
	type->typmod = typmod;
	type->name = bare_type_name(type->oid);
	getTypeOutputInfo(type->oid, &output, &is_varlena);
	fmgr_info(output, &type->output);

	/* int2vector and oidvector have elements too, but another text. */
	element = get_element_type(type->oid);
	if (!OidIsValid(element) || get_array_type(element) != type->oid)
		return;
	type->element = palloc(sizeof(ValueType));
	value_type_init(type->element, element, typmod);
	get_type_io_data(element, IOFunc_output, &type->element_len,
					 &type->element_is_by_value, &type->element_align,
					 &type->element_delimiter, &unused, &output);
}

char *
value_text(ValueType *type, Datum value)
{
	return OutputFunctionCall(&type->output, value);
}
