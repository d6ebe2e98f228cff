/* What each backend provides. Python.h stays out of them, so one cached object serves every Python. */
#ifdef __cplusplus
extern "C" {
#endif

const char *backend_name(void);

/* c = a b, for row-major a (rows x inner) and b (inner x columns). Returns an error, or NULL. */
const char *backend_matmul(const double *a, const double *b, double *c, int rows, int inner,
                           int columns);

#ifdef __cplusplus
}
#endif
