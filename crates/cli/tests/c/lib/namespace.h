/* Namespaces for a case to change its machine in. */
#pragma once

/* Gains the right to make other namespaces and stays the same user, or skips the case. */
void enter_user_namespace(void);
