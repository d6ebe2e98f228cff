#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

const char *scale_on_device(double *numbers, int count, double factor);

static std::vector<double> scale(std::vector<double> numbers, double factor) {
    if (const char *error = scale_on_device(numbers.data(), numbers.size(), factor))
        throw std::runtime_error(error);
    return numbers;
}

PYBIND11_MODULE(nightwheel_scale, module) {
    module.def("scale", scale, "Each number times the factor. Raises RuntimeError without a device.");
    module.attr("built_with") =
        std::to_string(PYBIND11_VERSION_MAJOR) + "." + std::to_string(PYBIND11_VERSION_MINOR);
}
