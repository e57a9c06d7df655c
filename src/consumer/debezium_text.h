/*-------------------------------------------------------------------------
 *
 * debezium_text.h
 *	  From a field of Debezium's to the text of a column's value.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CONSUMER_DEBEZIUM_TEXT_H
#define CONSUMER_DEBEZIUM_TEXT_H

#include "consumer/column_text.h"

extern char *debezium_text(const ValueType *type, const JsonbValue *value);

/* Whether it stands for a long value that an update has not changed. */
extern bool debezium_is_unavailable(const JsonbValue *value);

#endif /* CONSUMER_DEBEZIUM_TEXT_H */
