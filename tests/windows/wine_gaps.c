/* Functions of Windows that wine 8 lacks. .ci/install-wine compiles them. */
#include <windows.h>

#include <bcrypt.h>

#define EXPORTED __declspec(dllexport)

/* bcryptprimitives.dll: Rust's standard library seeds its hash maps with it. */
EXPORTED BOOL ProcessPrng(UCHAR *buffer, SIZE_T length) {
    return BCryptGenRandom(NULL, buffer, length, BCRYPT_USE_SYSTEM_PREFERRED_RNG) == 0;
}

/* pdh.dll: Temporal's SDK measures the machine's load, and aborts at a counter that wine lacks. */
#define WITHOUT_COUNTERS(name) EXPORTED LONG name(void) { return ERROR_NOT_SUPPORTED; }
WITHOUT_COUNTERS(PdhOpenQueryW)
WITHOUT_COUNTERS(PdhCloseQuery)
WITHOUT_COUNTERS(PdhAddEnglishCounterW)
WITHOUT_COUNTERS(PdhRemoveCounter)
WITHOUT_COUNTERS(PdhEnumObjectsW)
WITHOUT_COUNTERS(PdhCollectQueryData)
WITHOUT_COUNTERS(PdhCollectQueryDataEx)
WITHOUT_COUNTERS(PdhGetFormattedCounterValue)
