/*-------------------------------------------------------------------------
 *
 * order.h
 *	  The order numbers of journal rows.
 *
 *-------------------------------------------------------------------------
 */
#ifndef IPC_ORDER_H
#define IPC_ORDER_H

/* For a committing session: draw, insert the rows, commit, then release. */
extern int64 order_number_draw(void);
extern void order_number_release(void);

/* Have all later numbers exceed one that is already in a journal. */
extern void order_number_skip_past(int64 number);

extern int64 order_number_next(void);

/* Every row that is yet to be inserted will have at least this number. */
extern int64 order_number_horizon(void);

#endif /* IPC_ORDER_H */
